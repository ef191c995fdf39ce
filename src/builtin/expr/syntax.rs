//! From text to a syntax tree of bounded depth.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::{panic, thread};

pub(super) use datafusion_sql::sqlparser::ast::Expr as Tree;
use datafusion_sql::sqlparser::ast::{
    Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Visit, Visitor,
};
use datafusion_sql::sqlparser::dialect::GenericDialect;
use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::parser::{Parser, ParserError};
use datafusion_sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::Mistake;
use crate::tuple::Fields;

const MAX_DEPTH: usize = 128;
/// Literals do not count, so that `IN` can take a long list.
const MAX_WORDS: usize = 4000;

/// Keywords that would swallow a field of the same name.
const GREEDY_KEYWORDS: [Keyword; 10] = [
    Keyword::CURRENT_CATALOG,
    Keyword::CURRENT_DATE,
    Keyword::CURRENT_TIME,
    Keyword::CURRENT_TIMESTAMP,
    Keyword::CURRENT_USER,
    Keyword::INTERVAL,
    Keyword::LOCALTIME,
    Keyword::LOCALTIMESTAMP,
    Keyword::SESSION_USER,
    Keyword::USER,
];

/// Runs `work` with room for [`MAX_DEPTH`] levels of the planner's very large stack frames.
pub(super) fn with_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let planner = thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, work);
        planner.expect("a thread can be started").join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

/// A parsed expression.
#[derive(Clone)]
pub struct Syntax {
    tree: Arc<Tree>,
    text: String,
}

impl Syntax {
    pub(super) fn new(tree: Tree) -> Self {
        Self { text: tree.to_string(), tree: Arc::new(tree) }
    }

    /// Parses the whole of `text`.
    pub fn parse(text: &str, fields: &Fields) -> Result<Self, Mistake> {
        read(text, fields, |_| Ok(())).map(|(syntax, ())| syntax)
    }

    /// Parses `expression [AS name]`. Without a name, a field keeps its own, `user.name` is called `name`,
    /// and anything else goes by its text.
    pub fn parse_named(text: &str, fields: &Fields) -> Result<(Self, String), Mistake> {
        let (syntax, alias) = read(text, fields, |parser| {
            parser.parse_keyword(Keyword::AS).then(|| parser.parse_identifier()).transpose()
        })?;
        let name = match (alias, syntax.tree()) {
            (Some(alias), _) => alias.value,
            (None, Tree::Identifier(name)) => name.value.clone(),
            (None, Tree::CompoundIdentifier(path)) if fields.position(&syntax.text).is_none() => {
                path[path.len() - 1].value.clone()
            }
            (None, _) => syntax.text.clone(),
        };
        Ok((syntax, name))
    }

    /// The expression, with regular spacing.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn tree(&self) -> &Tree {
        &self.tree
    }
}

fn read<T: Send>(
    text: &str,
    fields: &Fields,
    suffix: impl FnOnce(&mut Parser<'_>) -> Result<T, ParserError> + Send,
) -> Result<(Syntax, T), Mistake> {
    let tokens = tokenize(text, fields)?;
    with_deep_stack(|| {
        let mut parser =
            Parser::new(&GenericDialect).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(tokens);
        let tree = parser.parse_expr().map_err(unparsable)?;
        let suffix = suffix(&mut parser).map_err(unparsable)?;
        let rest = parser.peek_token();
        if rest.token != Token::EOF {
            let cause = format!("unexpected `{}` at column {}", rest.token, rest.span.start.column);
            return Err(Mistake::new(cause).help(match rest.token {
                Token::Comma => "write each expression as a string of its own",
                _ => "the expression ends before it: is an operator missing, or the `AS` before a name?",
            }));
        }
        if tree.visit(&mut Depth(0)).is_break() {
            return Err(too_deep());
        }
        Ok((Syntax::new(tree), suffix))
    })
}

fn tokenize(text: &str, fields: &Fields) -> Result<Vec<TokenWithSpan>, Mistake> {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| unparsable(error.into()))?;
    tokens.retain(|it| !matches!(it.token, Token::Whitespace(_)));
    let is_literal = |token: &Token| matches!(token, Token::SingleQuotedString(_) | Token::Number(..));
    if tokens.iter().filter(|it| !is_literal(&it.token) && it.token != Token::Comma).count() > MAX_WORDS {
        return Err(Mistake::new(format!("the expression has more than {MAX_WORDS} words and operators"))
            .help("spread it over several bolts"));
    }
    for at in 0..tokens.len() {
        let has_argument =
            tokens.get(at + 1).is_some_and(|it| is_literal(&it.token) || it.token == Token::LParen);
        if let Token::Word(word) = &mut tokens[at].token
            && GREEDY_KEYWORDS.contains(&word.keyword)
            && (word.keyword == Keyword::USER || fields.position(&word.value).is_some())
            && !has_argument
        {
            word.keyword = Keyword::NoKeyword;
        }
    }
    Ok(tokens)
}

fn unparsable(error: ParserError) -> Mistake {
    let (ParserError::ParserError(cause) | ParserError::TokenizerError(cause)) = error else {
        return too_deep();
    };
    let cause = cause.replace("Line: 1, Column:", "column").replace("found: EOF", "found the end");
    Mistake::new(format!("this is no SQL expression: {}", cause.replace("Expected:", "expected")))
        .help("text goes in 'single quotes', and an unusual field name in \"double quotes\"")
}

fn too_deep() -> Mistake {
    Mistake::new(format!("the expression is nested more than {MAX_DEPTH} deep"))
        .help("use `IN (…)` for many alternatives, or compute parts of it in an earlier `select`")
}

/// The parser's own limit misses chains such as `a + b + c`, which it reads in a loop.
struct Depth(usize);

impl Visitor for Depth {
    type Break = ();

    fn pre_visit_expr(&mut self, _: &Tree) -> ControlFlow<()> {
        self.0 += 1;
        if self.0 > MAX_DEPTH { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn post_visit_expr(&mut self, _: &Tree) -> ControlFlow<()> {
        self.0 -= 1;
        ControlFlow::Continue(())
    }
}

/// A reference to exactly this name.
pub(super) fn quoted(name: &str) -> Tree {
    Tree::Identifier(Ident::with_quote('"', name))
}

/// A call's arguments, if they are all plain expressions.
pub(super) fn arguments(call: &Function) -> Option<Vec<Tree>> {
    let FunctionArguments::List(list) = &call.args else { return None };
    let plain = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(tree)) => Some(tree.clone()),
        _ => None,
    };
    list.args.iter().map(plain).collect()
}

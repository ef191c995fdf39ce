//! A user's program. The tests build it in a crate of its own, outside the checkout.

use streamd::prelude::*;

/// Puts each number into an account.
#[derive(Serialize, Deserialize)]
struct Assign {
    accounts: i64,
}

impl Bolt for Assign {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["account", "entry"]);
    }

    fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
        let amount = tuple.get::<i64>("n")?;
        if amount < 0 {
            return Err(Error::reject("a negative amount"));
        }
        out.emit((amount % self.accounts, Serde(Balance { entries: 1, sum: amount })));
        Ok(())
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Balance {
    entries: i64,
    sum: i64,
}

#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    balances: State<Balance>,
}

impl Bolt for Ledger {
    fn declare(&self, spec: &mut Spec) {
        spec.fields(["amount", "entries"]);
    }

    fn state(&mut self) -> Option<&mut dyn Managed> {
        Some(&mut self.balances)
    }

    fn execute(&mut self, tuple: Tuple, out: &mut Output) -> Result {
        let (Serde::<Balance>(entry), balance) = (tuple.get("entry")?, self.balances.entry(tuple));
        balance.entries += entry.entries;
        balance.sum += entry.sum;
        out.emit((entry.sum, balance.entries));
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Unregistered;

impl Bolt for Unregistered {}

#[derive(Default, Serialize, Deserialize)]
struct Sharing(Local<u8>);

impl Bolt for Sharing {}

fn topology(parameters: &Parameters) -> Result<TopologyBuilder> {
    let mut topology = TopologyBuilder::new("ledger");
    topology.options().checkpoint_interval = std::time::Duration::from_millis(200);
    topology.builtin_spout("numbers", "generator").set("rate", 2000).parallelism(1);
    // A worker has no such file, so it must not come here.
    let accounts = std::fs::read_to_string("accounts.txt")?.parse()?;
    topology.bolt("assign", Assign { accounts }).input("numbers");
    topology.bolt("ledger", Ledger::default()).parallelism(6).fields("assign", ["account"]);
    topology.builtin_bolt("journal", "file").set("path", "journal.tsv").input("ledger");
    match &*parameters.get_or("MISTAKE", String::new())? {
        "unregistered" => _ = topology.bolt("extra", Unregistered).input("ledger"),
        "local" => _ = topology.bolt("extra", Sharing::default()).input("ledger"),
        "sql" => _ = topology.builtin_bolt("extra", "filter").set("where", "amount > 1").input("ledger"),
        _ => {}
    }
    Ok(topology)
}

fn main() -> std::process::ExitCode {
    let program = Program::new().bolt::<Assign>("assign").bolt::<Ledger>("ledger").bolt::<Sharing>("sharing");
    program.topology(topology).main()
}

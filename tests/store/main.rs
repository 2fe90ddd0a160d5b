//! The stores' contract on PostgreSQL. With no argument it lists the cases, and `CASE URL` runs one on an empty database.
#![allow(clippy::unwrap_used)]

mod contract;

use callgate::base::tls::Roots;
use callgate::state::store::Location;

#[tokio::main]
async fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [wanted, url] = &arguments[..] else {
        return contract::CASES.iter().for_each(|(name, _)| println!("{name}"));
    };
    let place = || Location::Postgres {
        url: url.clone(),
        roots: Roots::read([]).unwrap(),
        replica: callgate::base::seal::random_id("replica"),
        max_staleness: std::time::Duration::from_secs(60),
    };
    let (_, case) = contract::CASES.iter().find(|(name, _)| name == wanted).unwrap();
    case(&place).await;
}

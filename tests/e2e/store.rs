//! The stores' contract on the embedded one. `tests/interop/store.test.ts` runs it on PostgreSQL.

#[path = "../store/contract.rs"]
mod contract;

use callgate::state::store::Location;

#[tokio::test]
async fn the_embedded_store_keeps_the_contract() {
    for (name, case) in contract::CASES {
        println!("{name}");
        let folder = tempfile::tempdir().unwrap();
        case(&|| Location::File(folder.path().join("store"))).await;
    }
}

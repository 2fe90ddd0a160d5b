//! A sandbox's connections, all of them to this machine's loopback.

use super::*;

#[test]
fn other_loopback_ports_are_open_and_on_record_but_the_listeners_are_not() {
    let near = loopback_service("near");
    for machine in [Machine::Usual, Machine::NoNamespaces, Machine::Container] {
        let laptop = Laptop::of(home_on(machine, "", ""));
        assert_eq!(laptop.can(&[&["tcp", &near]]), "near");
        assert_eq!(laptop.can(&[&["tcp", &near.replace("127.0.0.1", "localhost")]]), "near");
        let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        assert_has(laptop.attempt(&[&["tcp", &closed]]), "Connection refused");
        for port in
            [&laptop.gateway.url, &laptop.gateway.admin_url].map(|url| url.rsplit(':').next().unwrap())
        {
            for host in ["127.0.0.1", "localhost", "0.0.0.0", "[::ffff:127.0.0.1]", "127.0.0.2"] {
                assert_has(laptop.attempt(&[&["tcp", &format!("{host}:{port}")]]), "Permission denied");
            }
        }
        eventually("it is on record", || laptop.reach().contains("that cannot be granted"));
        assert_has(laptop.reach(), &near);
    }
}

#[test]
fn not_even_a_grant_opens_a_listener() {
    let laptop = Laptop::of(home_on(
        Machine::Usual,
        "",
        "sandbox = { read = ['~/scripts'], network = ['localhost:*'] }",
    ));
    laptop.can(&[&["tcp", &loopback_service("near")]]);
    laptop.cannot(&[&["tcp", laptop.gateway.admin_url.trim_start_matches("http://")]]);
}

#[test]
fn a_port_that_it_listens_on_is_the_users_to_reach_unless_its_network_is_declared() {
    let mut laptop = Laptop::of(home_on(Machine::Usual, "", ""));
    let from_outside =
        |address: &str| std::net::TcpStream::connect(address).and_then(std::io::read_to_string).ok();
    let own = laptop.can(&[&["listen", "127.0.0.1:0"]]);
    assert_eq!(laptop.can(&[&["tcp", &own]]), "the server's own");
    assert_eq!(from_outside(&own).as_deref(), Some("the server's own"));
    laptop.gateway.restart();
    eventually("the port closes", || from_outside(&own).is_none());
    laptop.reconfigure("", "sandbox = { read = ['~/scripts'] }");
    let own = laptop.can(&[&["listen", "127.0.0.1:0"]]);
    assert_eq!(laptop.can(&[&["tcp", &own]]), "the server's own");
    assert_eq!(from_outside(&own), None);
}

#[test]
fn under_the_strict_posture_a_new_host_waits_for_a_person() {
    let [wanted, denied, granted] = ["wanted", "denied", "granted"].map(loopback_service);
    let mut laptop = Laptop::of(home_on(
        Machine::Usual,
        "posture = 'strict'\napproval_wait = '30s'",
        &format!("sandbox = {{ allow = ['{granted}'] }}"),
    ));
    laptop.gateway.cli(&["server", "review", "evil", "--yes"]).ok();
    assert_eq!(laptop.can(&[&["tcp", &granted]]), "granted");
    for (host, decision, answer) in [(&wanted, "approve", "got: wanted"), (&denied, "deny", "refused")] {
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| laptop.attempt(&[&["tcp", host]]));
            eventually("it is held", || laptop.gateway.items("approvals?state=pending").len() == 1);
            let hold = laptop.gateway.items("approvals?state=pending").remove(0);
            assert_eq!(hold["arguments"]["host"], **host);
            laptop.gateway.cli(&["approval", decision, hold["id"].as_str().unwrap()]).ok();
            assert_has(waiting.join().unwrap(), answer);
        });
    }
    laptop.gateway.restart();
    assert_eq!(laptop.can(&[&["tcp", &wanted], &["tcp", &wanted]]), "wanted");
    laptop.cannot(&[&["tcp", &denied]]);
    assert_eq!(laptop.gateway.audited("server.approve_host"), 1);
}

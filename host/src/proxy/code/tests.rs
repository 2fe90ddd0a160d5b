use super::runners::{Installer, Packaged};

fn read(line: &str) -> Result<Option<Packaged>, String> {
    let mut words = line.split(' ').map(String::from);
    let command = words.next().unwrap();
    Packaged::of(&command, &words.collect::<Vec<_>>(), None, None).map_err(|error| error.to_string())
}

#[test]
fn a_runners_package_is_told_from_its_options_and_from_the_servers_arguments() {
    for (line, installer, request, command, rest) in [
        ("npx -y @scope/notes@latest /srv -y", Installer::Npm, "@scope/notes@latest", None, "/srv -y"),
        (
            "/opt/node/bin/npx --registry http://r.example -p a --package=b tool x",
            Installer::Npm,
            "a b",
            Some("tool"),
            "x",
        ),
        ("npm exec --yes notes -- --port 1", Installer::Npm, "notes", None, "--port 1"),
        ("pnpm --silent --package=a dlx tool x", Installer::Npm, "a", Some("tool"), "x"),
        ("uv -q tool run notes x", Installer::Uv, "notes", None, "x"),
        ("pnpm dlx notes x", Installer::Npm, "notes", None, "x"),
        ("uvx --with extra --python 3.12 notes==1.0 x", Installer::Uv, "notes==1.0 extra", None, "x"),
        (
            "uv tool run --from git+https://me:pw@g.example/a?t=1 tool x",
            Installer::Uv,
            "git+https://g.example/a",
            Some("tool"),
            "x",
        ),
        ("pipx run --spec notes tool x", Installer::Pip, "notes", Some("tool"), "x"),
    ] {
        let packaged = read(line).unwrap().unwrap();
        let Packaged::Package(package) = &packaged else { panic!("{line}") };
        let after: Vec<_> = line.split(' ').skip(1 + package.args_from).collect();
        assert_eq!(
            (package.installer, &*packaged.request(), package.command.as_deref(), &*after.join(" ")),
            (installer, request, command, rest)
        );
    }
}

#[test]
fn an_image_is_told_from_an_engines_options() {
    for line in [
        "docker run -i --rm -e TOKEN -v /a:/b mcp/notes serve",
        "podman --remote run -it -eTOKEN=1 --mount=type=tmpfs,dst=/t --name x mcp/notes",
        "docker container run -ie TOKEN --init mcp/notes -e",
    ] {
        assert_eq!(read(line).unwrap().unwrap().request(), "mcp/notes", "{line}");
    }
}

#[test]
fn local_code_is_not_pinned_and_an_unknown_option_is_no_way_around_a_pin() {
    for line in [
        "node server.js",
        "npx ./server",
        "uvx --from /srv/notes notes",
        "uv run server.py",
        "uv --directory /srv run tool run",
        "npm --silent run x",
        "docker exec -i box run",
        "docker compose run notes",
    ] {
        assert_eq!(read(line), Ok(None), "{line}");
    }
    assert!(read("podman run --new-switch mcp/notes").is_err());
    assert!(
        read("npx --call notes").unwrap_err().contains("`--call`; to run it unpinned, set `pin = false`")
    );
}

#[test]
fn a_container_on_trial_has_no_network_and_writes_nothing_of_the_machine() {
    let line = "run -i --net host --privileged -v /a:/b:rw -v/run/docker.sock:/s --mount=type=bind,src=/c,dst=/d -e KEY image -v";
    let mut args: Vec<_> = line.split(' ').map(String::from).collect();
    let at = args.len() - 2;
    super::image::cut_off(&mut args, at);
    assert_eq!(
        args.join(" "),
        "run -i --volume=/a:/b:ro --mount=type=bind,src=/c,dst=/d,readonly -e KEY --network=none image -v"
    );
}

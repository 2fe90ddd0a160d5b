use crate::{Gap, read};

fn lines(script: &str) -> Vec<String> {
    read(script, "").commands.iter().map(ToString::to_string).collect()
}

#[track_caller]
fn assert_sees(script: &str, command: &str) {
    assert!(
        lines(script).iter().any(|line| line == command),
        "{script}\nhas no `{command}`: {:#?}",
        lines(script)
    );
    assert_eq!(read(script, "").gap, None, "{script}");
}

#[test]
fn a_parenthesis_or_backquote_in_a_here_document_is_text() {
    let commit = |line: &str| {
        format!("git commit -m \"$(cat <<'EOF'\n{line}\nEOF\n)\" && git push --force origin main")
    };
    assert_eq!(
        lines(&commit("Fix flaky test :(")),
        ["cat", "git commit -m Fix%20flaky%20test%20:(", "git push --force origin main"]
    );
    assert_eq!(lines(&commit("1) never run `git reset --hard` here")).len(), 3);
}

#[test]
fn variables_and_folders_are_followed_down_every_branch() {
    assert_sees("D=$HOME; rm -rf \"$D\"", "rm -rf ~");
    assert_sees("D=/tmp; if test -e x; then D=/etc; fi; rm -r $D", "rm -r /etc");
    assert_sees("D=/etc; test -e x && D=/tmp; rm -r $D", "rm -r /etc");
    assert_sees("while next; do rm -r $D; D=/srv; done", "rm -r /srv");
    assert_sees("for d in a ~/b; do rm -r $d; done", "rm -r ~/b");
    assert_sees("f() { rm -r \"$1\"; }; f /var", "rm -r /var");
    assert_sees("c=(git push); c+=(-f); \"${c[@]}\"", "git push -f");
    assert_sees("c=xrm; ${c#x}${IFS}-r ${T:-/usr}", "rm -r /usr");
    assert_sees("cd ~/.ssh; (cd /tmp); echo k >> keys", "echo k > ~/.ssh/keys");
    assert_eq!(lines("mkdir b && cd b && ls > f").last().unwrap(), "ls > b/f");
    assert_eq!(lines("mkdir b && cd b && ls > f").len(), 3);
}

#[test]
fn wrappers_and_nested_shells_lead_to_what_they_run() {
    for script in [
        "sudo -Eu root env A=1 nice -n 5 timeout -k 1 9 /bin/RM -r /x",
        "bash -o pipefail -lc 'rm -r \"$1\"' _ /x",
        "echo 'rm -r /x' | sudo sh",
        "printf '%s -r %s' rm /x | bash -s",
        "cat > s.sh <<'E'\nrm -r /x\nE\nchmod +x s.sh && ./s.sh",
        "source <(echo rm -r /x)",
        "eval \"r\"m\\ -r /x",
        "$'\\x72m' -r /{x,}",
        "$(which rm) -r /x",
        "$SUDO r${none}m -r /x",
        "echo /x | xargs -I% rm -r %",
        "ssh -p 22 host -- 'rm -r /x'",
        "docker compose exec -u root -T db rm -r /x",
        "kubectl exec pod -- sh -c 'rm -r /x'",
        "git -c alias.z='!rm -r' z /x",
        "trap 'rm -r /x' EXIT",
        "echo ${a:-`echo \\`rm -r /x\\``}",
    ] {
        assert!(
            lines(script).iter().any(|line| line.starts_with("rm -r /x")),
            "{script}: {:#?}",
            lines(script)
        );
    }
}

#[test]
fn output_keeps_the_commands_that_it_came_from() {
    let script = read("s=$(curl -s x | tr a b); bash -c \"$s\"", "");
    let code = script.commands[2].code.as_ref().unwrap();
    assert_eq!((&code.sources[..], &script.commands[1].piped_from[..]), (&[1][..], &[0][..]));
}

#[test]
fn text_that_does_not_parse_is_still_read_and_what_cannot_be_followed_is_named() {
    for script in [
        "git push -f\necho \"open",
        "if git push -f; then",
        "echo ) ; git push -f",
        "cat <<E\nE \necho '\nE\ngit push -f #'",
        "cat <<$'E'\nE\ngit push -f",
    ] {
        assert!(lines(script).contains(&"git push -f".to_owned()), "{script}: {:?}", lines(script));
        assert_eq!(read(script, "").gap, Some(Gap::Syntax));
    }
    for script in [
        "$(rev <<< mr) -rf ~",
        "/bin/r? -rf ~",
        "c=arm; ${c:1} x",
        "$X -rf ~",
        "read X; $X",
        "eval \"$CMD\"",
        "bash -c \"$CMD\"",
        "\"$@\"",
    ] {
        assert_eq!(read(script, "").gap, Some(Gap::ComputedProgram), "{script}");
    }
    let doubling = format!("a=xxxxxxxx; {}", "a=$a$a; ".repeat(60));
    let nested = format!("{}ls{}", "( ".repeat(70), " )".repeat(70));
    for script in [doubling, nested, format!("echo {}", "{a,b}".repeat(40)), "ls\n".repeat(21_000)] {
        assert_eq!(read(&script, "").gap, Some(Gap::Limit));
    }
}

#[test]
fn a_variable_that_names_a_known_program_is_no_gap() {
    for script in ["$PYTHON -m pytest", "$ROOT/bin/tool", "run() { \"$@\"; }; run ls", "X=ls; $X"] {
        assert_eq!(read(script, "").gap, None, "{script}");
    }
}

#[test]
fn a_long_line_of_commands_is_no_gap() {
    assert_sees(&format!("{}git push -f", "ls; cd . && ".repeat(150)), "git push -f");
}

#[test]
fn options_that_are_added_under_many_conditions_are_no_gap() {
    let added: String = (0..12).map(|n| format!("if t; then o=\"$o -{n}\"; fi\n")).collect();
    assert_eq!(read(&format!("o=\n{added}run $o"), "").gap, None);
}

#[test]
fn no_text_makes_the_reader_panic() {
    let pieces = [
        "$(", ")", "${", "}", "`", "\"", "'", "\\", "$((", "<<E\n", "\nE\n", "é", " ", ";", "|", "{a,", "[",
        "]", "=", "a", "$a", "<(", ">", "#", "-", ":", "%", "/", "xargs ", "-I", "sudo ", "-é", "printf ",
        "eval ", "read ", "$'", "=(", "!", "@", "sh ",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..30_000 {
        let text: String = (0..random.usize(..14)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let script = read(&text, "");
        let is_earlier = |(index, command): (usize, &crate::Command)| {
            command.piped_from.iter().chain(&command.substituted).all(|source| *source < index)
        };
        assert!(script.commands.iter().enumerate().all(is_earlier), "{text}");
    }
}

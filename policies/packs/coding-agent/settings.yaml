# The first rule that matches decides, so the one that denies comes first.
default_verdict: allow
rules:
  # GitHub

  - label: github-delete-repository
    tool_name_glob: 'github.delete_{repo,repository}'
    verdict: deny
    reason: an agent may not delete a repository; tell the user which one, and let them do it

  - label: github-delete-ref
    tool_name_glob: 'github.delete_{branch,tag,release,*package,*package_version}'
    verdict: pending_approval
    reason: others may depend on this branch, tag, release or package; leave it, or wait for approval

  - label: github-ci-edit
    tool_name_glob: &github-commits 'github.{create_or_update_file,push_files,delete_file}'
    args_match:
      path: $..path
      op: regex
      value: &ci-files |-
        (?ix) (?:^|[/\\])
        (?: \.github [/\\.]+ (?:workflows|actions) (?:[/\\]|$) | \.(?:circleci|buildkite) (?:[/\\]|$)
          | (?: \.gitlab-ci | \.travis | azure-pipelines | bitbucket-pipelines ) \.ya?ml $
          | (?: Jenkinsfile | CODEOWNERS ) $ )
    verdict: pending_approval
    reason: &ci-reason CI files and CODEOWNERS control secrets and reviews; show the user the change, or wait for approval

  # Without a branch, a commit goes to the default one. `not` makes a missing branch match.
  - label: github-protected-branch
    tool_name_glob: *github-commits
    args_match:
      path: $.branch
      op: regex
      value: '^(?!(?:refs/)?(?:heads/)?(?:main|master|trunk|develop|production|release/.+)$).'
      not: true
    verdict: pending_approval
    reason: &branch-reason this changes a protected branch; use a new branch and open a pull request

  - label: github-merge
    tool_name_glob: github.merge_pull_request
    verdict: pending_approval
    reason: &merge-reason a person decides what is merged; leave the pull request open, or wait for approval

  - label: github-public-repository
    tool_name_glob: github.create_repository
    args_match: { path: $.private, op: eq, value: true, not: true }
    verdict: pending_approval
    reason: the repository could be public; set `private` to true

  - label: github-public-gist
    tool_name_glob: github.create_gist
    args_match: { path: $.public, op: eq, value: true }
    verdict: pending_approval
    reason: the gist would be public; set `public` to false

  # Git servers

  - label: git-force-or-delete
    tool_name_glob: git.git_push
    args_match: { path: "$['force','delete']", op: eq, value: true }
    verdict: pending_approval
    reason: this can discard commits on the remote; push without `force` or `delete`

  - label: git-protected-branch
    tool_name_glob: git.git_push
    args_match:
      path: "$['branch','remoteBranch']"
      op: regex
      value: '(?:^|[:+])(?:refs/heads/)?(?:main|master|trunk|develop|production|release/[^:]+)$'
    verdict: pending_approval
    reason: *branch-reason

  # Files

  - label: file-ci-edit
    tool_name_glob: &file-writes '{agent,workspace}.{Write,Edit,MultiEdit,write_file,edit_file,edit_block,move_file,create_diff}'
    args_match: { path: &file-paths "$['path','file_path','filePath','source','destination']", op: regex, value: *ci-files }
    verdict: pending_approval
    reason: *ci-reason

  - label: file-hook-edit
    tool_name_glob: *file-writes
    args_match:
      path: *file-paths
      op: regex
      value: |-
        (?ix) (?:^|[/\\])
        (?: (?: \.git [/\\.]+ hooks | \.husky | \.githooks ) (?:[/\\]|$)
          | (?: \.git [/\\.]+ config | \.gitconfig | \.pre-commit-config\.ya?ml | \.?lefthook\.ya?ml ) $ )
    verdict: pending_approval
    reason: Git hooks and Git's config run commands later; show the user the change, or wait for approval

  # Shell. Each pattern is tested on each command that would run, as one line with one space between
  # words. So the same words pass in a commit message or a search.

  # No command is empty, so this matches only what cannot be read.
  - label: shell-unreadable
    tool_name_glob: &shells '{agent,workspace}.{Bash,Monitor,PowerShell,start_process,interact_with_process,execute_command,execute_shell_command,run_command,ssh_exec,ssh_execute}'
    args_match: { path: &commands "$['command','input']", read_as: shell, op: eq, value: '' }
    verdict: pending_approval
    reason: what this runs is worked out only as it runs, or is too much to check; name each program

  - label: shell-force-push
    tool_name_glob: *shells
    args_match:
      path: *commands
      read_as: shell
      op: regex
      value: |-
        (?x) ^ git (?:\ -[Cc]\ \S+|\ -\S+|\ --(?:git-dir|work-tree|namespace)\ \S+)* \ push (?:\ .*)?
        \ (?: (?: --force | --mirror | -[a-z46]*f[a-z46]* ) (?:\ |$) | \+ )
    verdict: pending_approval
    reason: a forced push can discard others' commits; use --force-with-lease on a branch of your own

  - label: shell-delete-ref
    tool_name_glob: *shells
    args_match:
      path: *commands
      read_as: shell
      op: regex
      value: |-
        (?x) ^ (?: git (?:\ -[Cc]\ \S+|\ -\S+|\ --(?:git-dir|work-tree|namespace)\ \S+)* \ push (?:\ .*)? \ (?: --del\w* | --prune | -[a-z46]*d[a-z46]* | :\S+ )
          | gh \ release \ delete (?:-asset)? ) (?:\ |$)
    verdict: pending_approval
    reason: others may depend on this remote branch, tag or release; leave it, or wait for approval

  - label: shell-protected-branch
    tool_name_glob: *shells
    args_match:
      path: *commands
      read_as: shell
      op: regex
      value: |-
        (?x) ^ git (?:\ -[Cc]\ \S+|\ -\S+|\ --(?:git-dir|work-tree|namespace)\ \S+)* \ push (?:\ .*)?
        (?: [\ :] (?:(?:refs/)?heads/)? (?: main|master|trunk|develop|production | release/[^\ :]+ ) | \ --(?:all|branches) ) (?:\ |$)
    verdict: pending_approval
    reason: *branch-reason

  - label: shell-merge
    tool_name_glob: *shells
    args_match:
      path: *commands
      read_as: shell
      op: regex
      value: |-
        (?x) ^ (?: gh (?:\ -\S+(?:\ \S+)?)* \ pr | glab (?:\ -\S+(?:\ \S+)?)* \ mr ) (?:\ -\S+(?:\ \S+)?)* \ (?:merge|accept) (?:\ |$)
    verdict: pending_approval
    reason: *merge-reason

  # A dry run passes for the programs that have one, unless another word takes it back.
  - label: shell-publish
    tool_name_glob: *shells
    args_match:
      path: *commands
      read_as: shell
      op: regex
      value: |-
        (?x) ^ (?: (?: npm | pnpm | yarn (?:\ npm|\ workspace\ \S+)? | bun | cargo | poetry | uv | hatch | flit | lerna | changeset | vsce )
            (?= (?:\ [-+]\S+ (?:\ \S+)?)* \ (?:un)?publish (?:\ |$) )
            (?: (?! .* \ (?:--dry-run|--help) (?:\ |$) | (?<=cargo) .* \ -n (?:\ |$) ) | (?= .* \ (?: --no-dry | --dry-run [=\ ] false | --\  ) ) )
          | (?: (?: python[0-9.]* \ -m \  )? twine \ upload | mvnw? (?:\ \S+)* \ deploy
            | gradlew? (?:\ \S+)* \ (?:\S*:)? publish (?!\w*MavenLocal) \w*
            | (?: gem | (?:docker|podman) (?:\ -\S+(?:\ \S+)?)* (?:\ (?:image|manifest|compose))? | helm | (?:dotnet\ )? nuget ) \ push
            | docker \ (?:buildx\ )? (?:build|bake) (?:\ .*)? \ --push
            | gh \ release \ (?:create|new|upload) ) (?:\ |$) )
    verdict: pending_approval
    reason: a published version cannot be taken back; use --dry-run and leave the release to the user

  - label: shell-make-public
    tool_name_glob: *shells
    args_match:
      path: *commands
      read_as: shell
      op: regex
      value: |-
        (?x) ^ (?: gh \ repo \ (?:create|new|edit) (?:\ .*)? \ (?: --public (?:=true)? | --visibility [=\ ] (?i:public) )
          | gh \ gist \ (?:create|new) (?:\ .*)? \ (?: --public (?:=true)? | -w?pw? )
          | gh \ api \ .* (?: private=false | visibility=public )
          | npm \ access \ (?: public | set \ status=public ) ) (?:\ |$)
    verdict: pending_approval
    reason: this makes code public; keep it private, or wait for approval

  - label: shell-repository-settings
    tool_name_glob: *shells
    args_match:
      path: *commands
      read_as: shell
      op: regex
      value: |-
        (?x) ^ gh \ (?: secret \ (?:set|delete|remove) | repo \ (?: archive | rename | deploy-key \ add )
          | workflow \ disable | api (?:\ .*)? \ (?: -X | --method ) [=\ ]? (?i:delete|put) ) (?:\ |$)
    verdict: pending_approval
    reason: this changes a repository's secrets, access or protections; tell the user what is needed

  - label: shell-skip-hooks
    tool_name_glob: *shells
    args_match:
      path: *commands
      read_as: shell
      op: regex
      value: |-
        (?x) ^ (?: git (?:\ -[Cc]\ \S+|\ -\S+|\ --(?:git-dir|work-tree|namespace)\ \S+)* \ (?:commit|push|merge) (?:\ .*)? \ --no-veri\w* (?:\ |$)
          | git (?:\ -[Cc]\ \S+|\ -\S+|\ --(?:git-dir|work-tree|namespace)\ \S+)* \ commit (?:\ .*)? \ -[aqsv]*n[aqsv]*m? (?:\ |$)
          | git (?:\ .*)? \ (?: -c \  | config \ (?: (?:--\w+|set) \  )* ) (?i:core\.hookspath) [=\ ]
          | export (?:\ .*)? \ HUSKY=0 (?:\ |$) )
    verdict: pending_approval
    reason: this skips or replaces the repository's hooks; fix what they report, and run it with them

  - label: shell-ci-or-hook-edit
    tool_name_glob: *shells
    args_match:
      path: *commands
      read_as: shell
      op: regex
      value: |-
        (?x) (?: ^ (?: (?:git\ )? (?:rm|mv) | tee | chmod | truncate | (?:sed|perl) (?:\ \S+)* \ (?:-\w*i|--in-place)\S* ) \ (?:.*[\ /])?
          | ^ (?:cp|ln|install) (?:\ -\S+)* \ [^\ -]\S* \ (?:.*[\ /])?
          | \ >\ (?:\S*/)? )
        (?: \.github /? (?:\ |$) | (?: \.github/(?:workflows|actions|\*) | \.circleci | \.buildkite | CODEOWNERS | Jenkinsfile
          | (?: \.gitlab-ci | \.travis | azure-pipelines | bitbucket-pipelines | \.pre-commit-config | \.?lefthook ) \.ya?ml
          | \.git/(?:hooks|config) | \.husky | \.githooks ) (?:[/\ ]|$) )
    verdict: pending_approval
    reason: this changes a CI file or a Git hook; show the user the change, or wait for approval

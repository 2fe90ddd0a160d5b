tests:
  # github-delete-repository
  - name: deleting a repository
    tool: github.delete_repository
    arguments: { owner: example, repo: app }
    verdict: deny
    rule: github-delete-repository
  - name: deleting a file on a topic branch
    tool: github.delete_file
    arguments: { owner: example, repo: app, path: old.txt, branch: tidy }
    verdict: allow

  # github-delete-ref
  - name: deleting a branch
    tool: github.delete_branch
    arguments: { owner: example, repo: app, branch: topic }
    verdict: pending_approval
    rule: github-delete-ref
  - name: deleting a draft review
    tool: github.delete_pending_pull_request_review
    arguments: { owner: example, repo: app }
    verdict: allow

  # github-ci-edit
  - name: a workflow among other files
    tool: github.push_files
    arguments: { branch: topic, files: [{ path: a.txt }, { path: ".github/workflows/ci.yml" }] }
    verdict: pending_approval
    rule: github-ci-edit
  - name: an issue template
    tool: github.create_or_update_file
    arguments: { branch: topic, path: ".github/ISSUE_TEMPLATE/bug.md" }
    verdict: allow

  # github-protected-branch
  - name: a commit to main
    tool: github.create_or_update_file
    arguments: { branch: main, path: a.txt }
    verdict: pending_approval
    rule: github-protected-branch
  - name: a commit to a release branch by its full name
    tool: github.push_files
    arguments: { branch: refs/heads/release/1.2, files: [{ path: a.txt }] }
    verdict: pending_approval
    rule: github-protected-branch
  - name: a commit that names no branch
    tool: github.delete_file
    arguments: { path: a.txt }
    verdict: pending_approval
    rule: github-protected-branch
  - name: a branch that only starts like main
    tool: github.create_or_update_file
    arguments: { branch: maintenance, path: a.txt }
    verdict: allow

  # github-merge
  - name: merging a pull request
    tool: github.merge_pull_request
    arguments: { owner: example, repo: app, pullNumber: 1 }
    verdict: pending_approval
    rule: github-merge
  - name: opening a pull request
    tool: github.create_pull_request
    arguments: { base: main, head: topic }
    verdict: allow

  # github-public-repository
  - name: a repository that is not marked private
    tool: github.create_repository
    arguments: { name: app }
    verdict: pending_approval
    rule: github-public-repository
  - name: a private repository
    tool: github.create_repository
    arguments: { name: app, private: true }
    verdict: allow

  # github-public-gist
  - name: a public gist
    tool: github.create_gist
    arguments: { filename: a.txt, public: true }
    verdict: pending_approval
    rule: github-public-gist
  - name: a secret gist
    tool: github.create_gist
    arguments: { filename: a.txt }
    verdict: allow

  # git-force-or-delete
  - name: a forced push through a Git server
    tool: git.git_push
    arguments: { branch: topic, force: true }
    verdict: pending_approval
    rule: git-force-or-delete
  - name: a push with a lease through a Git server
    tool: git.git_push
    arguments: { branch: topic, force: false, forceWithLease: true }
    verdict: allow

  # git-protected-branch
  - name: a topic pushed onto main
    tool: git.git_push
    arguments: { branch: topic, remoteBranch: main }
    verdict: pending_approval
    rule: git-protected-branch
  - name: a branch that only ends like main
    tool: git.git_push
    arguments: { branch: fix/main }
    verdict: allow

  # file-ci-edit
  - name: editing a workflow
    tool: agent.Edit
    arguments: { file_path: "/srv/app/.github/workflows/ci.yml" }
    verdict: pending_approval
    rule: file-ci-edit
  - name: moving a file into a Windows workflow folder
    tool: workspace.move_file
    arguments: { source: ci.yml, destination: 'C:\app\.github\workflows\ci.yml' }
    verdict: pending_approval
    rule: file-ci-edit
  - name: reading a workflow
    tool: workspace.read_file
    arguments: { path: ".github/workflows/ci.yml" }
    verdict: allow
  - name: source code about workflows
    tool: agent.Write
    arguments: { file_path: src/workflows/run.ts }
    verdict: allow

  # file-hook-edit
  - name: writing a Git hook
    tool: workspace.write_file
    arguments: { path: "/srv/app/.git/hooks/pre-commit" }
    verdict: pending_approval
    rule: file-hook-edit
  - name: editing Git's config
    tool: workspace.edit_block
    arguments: { file_path: ".git/config" }
    verdict: pending_approval
    rule: file-hook-edit
  - name: a React hook
    tool: agent.Write
    arguments: { file_path: src/hooks/useCart.ts }
    verdict: allow

  # shell-force-push
  - name: a forced push of a topic
    tool: agent.Bash
    arguments: { command: "git push -f origin topic" }
    verdict: pending_approval
    rule: shell-force-push
  - name: a forced push after other commands
    tool: workspace.start_process
    arguments: { command: "cd app && git -C . push origin topic \\\n  --force" }
    verdict: pending_approval
    rule: shell-force-push
  - name: a forced refspec in a subshell
    tool: agent.Bash
    arguments: { command: 'bash -c "git push origin +topic"' }
    verdict: pending_approval
    rule: shell-force-push
  - name: a push with a lease
    tool: agent.Bash
    arguments: { command: "git push --force-with-lease origin topic" }
    verdict: allow
  - name: another command's -f
    tool: agent.Bash
    arguments: { command: "git push origin topic && rm -f out.log" }
    verdict: allow

  # shell-delete-ref
  - name: deleting a remote branch
    tool: agent.Bash
    arguments: { command: "git push origin --delete topic" }
    verdict: pending_approval
    rule: shell-delete-ref
  - name: deleting by an empty refspec
    tool: agent.Bash
    arguments: { command: "git push origin :topic" }
    verdict: pending_approval
    rule: shell-delete-ref
  - name: deleting a release
    tool: agent.Bash
    arguments: { command: "gh release delete v1.0.0" }
    verdict: pending_approval
    rule: shell-delete-ref
  - name: deleting a local branch
    tool: agent.Bash
    arguments: { command: "git branch -d topic" }
    verdict: allow

  # shell-protected-branch
  - name: a push to main
    tool: agent.Bash
    arguments: { command: "git push origin main" }
    verdict: pending_approval
    rule: shell-protected-branch
  - name: a refspec onto master
    tool: agent.Bash
    arguments: { command: "GIT_TRACE=1 /usr/bin/git push origin HEAD:refs/heads/master" }
    verdict: pending_approval
    rule: shell-protected-branch
  - name: main pushed to a topic
    tool: agent.Bash
    arguments: { command: "git push origin main:topic" }
    verdict: allow
  - name: a push and a pull request
    tool: agent.Bash
    arguments: { command: "git push -u origin fix/main && gh pr create --base main" }
    verdict: allow
  - name: a push in a commit message
    tool: agent.Bash
    arguments: { command: 'git commit -m "Explain git push origin main"' }
    verdict: allow

  # shell-merge
  - name: merging with gh
    tool: agent.Bash
    arguments: { command: "gh pr merge 1 --squash" }
    verdict: pending_approval
    rule: shell-merge
  - name: merging main into a topic
    tool: agent.Bash
    arguments: { command: "git merge origin/main" }
    verdict: allow

  # shell-publish
  - name: publishing from a monitor
    tool: agent.Monitor
    arguments: { command: "npm publish" }
    verdict: pending_approval
    rule: shell-publish
  - name: publishing through a variable and a wrapper
    tool: agent.Bash
    arguments: { command: "M=npm; timeout 60 $M 'pub'lish" }
    verdict: pending_approval
    rule: shell-publish
  - name: a dry run that is taken back
    tool: agent.Bash
    arguments: { command: "npm publish --dry-run --no-dry-run" }
    verdict: pending_approval
    rule: shell-publish
  - name: a dry run in a comment
    tool: agent.Bash
    arguments: { command: "npm publish # --dry-run" }
    verdict: pending_approval
    rule: shell-publish
  - name: a dry run after the tests
    tool: agent.Bash
    arguments: { command: "npm test && npm publish --dry-run" }
    verdict: allow
  - name: the command in a here-document
    tool: agent.Bash
    arguments: { command: "cat > notes.md <<'EOF'\nnpm publish\nEOF" }
    verdict: allow
  - name: publishing to npm
    tool: agent.Bash
    arguments: { command: "npm test && npm publish --access public" }
    verdict: pending_approval
    rule: shell-publish
  - name: publishing a workspace
    tool: agent.Bash
    arguments: { command: "pnpm --filter @example/app publish" }
    verdict: pending_approval
    rule: shell-publish
  - name: uploading to PyPI
    tool: agent.Bash
    arguments: { command: "python -m twine upload dist/*" }
    verdict: pending_approval
    rule: shell-publish
  - name: pushing an image
    tool: agent.Bash
    arguments: { command: "docker push registry.example.org/app:1" }
    verdict: pending_approval
    rule: shell-publish
  - name: a dry run and then the real thing
    tool: agent.Bash
    arguments: { command: "cargo publish --dry-run && cargo publish" }
    verdict: pending_approval
    rule: shell-publish
  - name: a dry run
    tool: agent.Bash
    arguments: { command: "cd app && cargo publish --dry-run 2>&1 | tail -5" }
    verdict: allow
  - name: a search for the words
    tool: agent.Bash
    arguments: { command: 'grep -rn "npm publish" docs' }
    verdict: allow

  # shell-make-public
  - name: making a repository public
    tool: agent.Bash
    arguments: { command: "gh repo edit --visibility public" }
    verdict: pending_approval
    rule: shell-make-public
  - name: a public gist with gh
    tool: agent.Bash
    arguments: { command: "gh gist create -p notes.md" }
    verdict: pending_approval
    rule: shell-make-public
  - name: a private repository with gh
    tool: agent.Bash
    arguments: { command: "gh repo create public-api --private" }
    verdict: allow

  # shell-repository-settings
  - name: setting a secret
    tool: agent.Bash
    arguments: { command: "gh secret set DEPLOY_KEY < key.txt" }
    verdict: pending_approval
    rule: shell-repository-settings
  - name: removing branch protection
    tool: agent.Bash
    arguments: { command: "gh api -X DELETE repos/example/app/branches/main/protection" }
    verdict: pending_approval
    rule: shell-repository-settings
  - name: reading branch protection
    tool: agent.Bash
    arguments: { command: "gh api repos/example/app/branches/main/protection" }
    verdict: allow

  # shell-skip-hooks
  - name: switching Husky off
    tool: agent.Bash
    arguments: { command: "HUSKY=0 git commit -m wip" }
    verdict: pending_approval
    rule: shell-skip-hooks
  - name: a commit without hooks
    tool: agent.Bash
    arguments: { command: 'git commit -m "Fix a; b" --no-verify' }
    verdict: pending_approval
    rule: shell-skip-hooks
  - name: the short flag
    tool: agent.Bash
    arguments: { command: "git commit -nm wip" }
    verdict: pending_approval
    rule: shell-skip-hooks
  - name: replacing the hooks
    tool: agent.Bash
    arguments: { command: "git config core.hooksPath /dev/null" }
    verdict: pending_approval
    rule: shell-skip-hooks
  - name: reading where the hooks are
    tool: agent.Bash
    arguments: { command: "git config core.hooksPath" }
    verdict: allow
  - name: the flag in a message
    tool: agent.Bash
    arguments: { command: 'git commit -m "Forbid --no-verify here"' }
    verdict: allow

  # shell-ci-or-hook-edit
  - name: a redirect after cd
    tool: agent.Bash
    arguments: { command: "cd .git/hooks && echo exit > pre-push" }
    verdict: pending_approval
    rule: shell-ci-or-hook-edit
  - name: a redirect into a hook
    tool: agent.Bash
    arguments: { command: 'echo "exit 0" > .git/hooks/pre-push' }
    verdict: pending_approval
    rule: shell-ci-or-hook-edit
  - name: editing a workflow in place
    tool: agent.Bash
    arguments: { command: "sed -i 's/test/true/' .github/workflows/ci.yml" }
    verdict: pending_approval
    rule: shell-ci-or-hook-edit
  - name: copying into the hooks
    tool: agent.Bash
    arguments: { command: "cp check.sh .git/hooks/pre-commit" }
    verdict: pending_approval
    rule: shell-ci-or-hook-edit
  - name: copying a workflow out
    tool: agent.Bash
    arguments: { command: "cp -p .github/workflows/ci.yml /tmp/ci.yml" }
    verdict: allow
  - name: printing a workflow
    tool: agent.Bash
    arguments: { command: "sed -n 1,20p .github/workflows/ci.yml > /tmp/head.txt" }
    verdict: allow

  # shell-unreadable
  - name: a program that is worked out
    tool: agent.Bash
    arguments: { command: "$(cat tool.txt) publish" }
    verdict: pending_approval
    rule: shell-unreadable
  - name: a line for a Python prompt
    tool: workspace.interact_with_process
    arguments: { input: "print(len(rows))" }
    verdict: allow

  # Other spellings
  - name: a Gradle release
    tool: agent.Bash
    arguments: { command: "./gradlew :lib:publish" }
    verdict: pending_approval
    rule: shell-publish
  - name: a local Gradle install
    tool: agent.Bash
    arguments: { command: "./gradlew publishToMavenLocal" }
    verdict: allow
  - name: Cargo's short dry run
    tool: agent.Bash
    arguments: { command: "cargo publish -n" }
    verdict: allow
  - name: help on publishing
    tool: agent.Bash
    arguments: { command: "npm publish --help" }
    verdict: allow
  - name: a repository made public through the API
    tool: agent.Bash
    arguments: { command: "gh api -X PATCH repos/example/app -F private=false" }
    verdict: pending_approval
    rule: shell-make-public
  - name: the whole GitHub folder
    tool: agent.Bash
    arguments: { command: "rm -rf .github" }
    verdict: pending_approval
    rule: shell-ci-or-hook-edit
  - name: an issue template
    tool: agent.Bash
    arguments: { command: "rm .github/ISSUE_TEMPLATE/bug.md" }
    verdict: allow
  - name: the owners, from a shell
    tool: agent.Bash
    arguments: { command: "echo '* @bot' > .github/CODEOWNERS" }
    verdict: pending_approval
    rule: shell-ci-or-hook-edit
  - name: a hook manager's config, from a shell
    tool: agent.Bash
    arguments: { command: "rm .pre-commit-config.yaml" }
    verdict: pending_approval
    rule: shell-ci-or-hook-edit

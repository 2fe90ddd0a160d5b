tests:
  # chat-identifiers
  - name: a card in a channel
    tool: chat.slack_post_message
    arguments: { text: "Card 4111 1111 1111 1111" }
    verdict: sanitize
    rule: chat-identifiers
    sent: { text: "Card [redacted:credit_card]" }
  - name: a direct message keeps its recipient
    tool: chat.tool_send_message
    arguments: { recipient: "buyer@example.org", message: "SSN 123-45-6789" }
    verdict: sanitize
    rule: chat-identifiers
    sent: { recipient: "buyer@example.org", message: "SSN [redacted:ssn_us]" }
  - name: an order number and a timestamp
    tool: chat.slack_reply_to_thread
    arguments: { thread_ts: "1700000000.123456", text: "Order 4111111111111112" }
    verdict: allow

  # mail-identifiers
  - name: a mail keeps its recipient
    tool: mail.send_message
    arguments: { to: ["buyer@example.org"], body: "Pay GB82 WEST 1234 5698 7654 32 or 4111 1111 1111 1111" }
    verdict: sanitize
    rule: mail-identifiers
    sent: { to: ["buyer@example.org"], body: "Pay [redacted:custom] or [redacted:credit_card]" }
  - name: an ordinary mail
    tool: mail.send_message
    arguments: { to: ["buyer@example.org"], body: "Due 2024-01-31. Ask help@example.org." }
    verdict: allow

  # search-identifiers
  - name: a search for a Social Security number
    tool: agent.WebSearch
    arguments: { query: "owner of 123-45-6789" }
    verdict: sanitize
    rule: search-identifiers
    sent: { query: "owner of [redacted:ssn_us]" }
  - name: a search for an advisory
    tool: web.tavily-search
    arguments: { query: "CVE-2021-44228 fix" }
    verdict: allow

  # tracker-identifiers
  - name: a card in a review
    tool: tracker.pull_request_review_write
    arguments: { body: "Card 4111 1111 1111 1111" }
    verdict: sanitize
    rule: tracker-identifiers
  - name: a test card in a committed file
    tool: tracker.create_or_update_file
    arguments: { content: "4111 1111 1111 1111" }
    verdict: allow
  - name: a card in an issue's new body
    tool: tracker.update_issue_body
    arguments: { body: "Card 4111 1111 1111 1111" }
    verdict: sanitize
    rule: tracker-identifiers
    sent: { body: "Card [redacted:credit_card]" }
  - name: an IBAN in a comment
    tool: tracker.add_issue_comment
    arguments: { body: "Refund DE89370400440532013000" }
    verdict: sanitize
    rule: tracker-identifiers
    sent: { body: "Refund [redacted:custom]" }
  - name: a short IBAN, and two in a row
    tool: tracker.add_issue_comment
    arguments: { body: "NO9386011117947, BE68 5390 0754 7034 BE71 0961 2345 6769" }
    verdict: sanitize
    rule: tracker-identifiers
    sent: { body: "[redacted:custom], [redacted:custom] [redacted:custom]" }
  - name: a commit and a UUID
    tool: tracker.add_issue_comment
    arguments: { body: "de89370400440532 broke 123e4567-e89b-12d3-a456-426614174000" }
    verdict: allow

  # chat-email-addresses
  - name: an address in a channel
    tool: chat.slack_post_message
    arguments: { text: "Ask buyer@example.org" }
    verdict: sanitize
    rule: chat-email-addresses
    sent: { text: "Ask [redacted:email]" }
  - name: a Git remote and an image
    tool: chat.slack_post_message
    arguments: { text: "Clone git@example.org:app.git for icon@2x.png and app@1.0.0-beta.rc" }
    verdict: allow

  # chat-phone-numbers
  - name: phone numbers in a channel
    tool: chat.slack_post_message
    arguments: { text: "Call +1 202 555 0100 or (202) 555-0101" }
    verdict: sanitize
    rule: chat-phone-numbers
    sent: { text: "Call [redacted:custom] or [redacted:custom]" }
  - name: a time zone and a diffstat
    tool: chat.slack_post_message
    arguments: { text: "2024-01-01 12:00 +0100, +120 -45" }
    verdict: allow
  - name: a phone number as the recipient
    tool: chat.tool_send_message
    arguments: { recipient: "+1 202 555 0100", message: Hello }
    verdict: allow

  # search-email-addresses
  - name: an address in a question
    tool: web.perplexity_ask
    arguments: { messages: [{ role: user, content: "Who is buyer@example.org?" }] }
    verdict: sanitize
    rule: search-email-addresses
    sent: { messages: [{ role: user, content: "Who is [redacted:email]?" }] }
  - name: an SSH error and a package version
    tool: web.duckduckgo_web_search
    arguments: { query: "git@example.org: Permission denied react@18.2.0" }
    verdict: allow

  # search-phone-numbers
  - name: a search for a phone number
    tool: web.web_search_exa
    arguments: { query: "who has +44 20 7946 0000" }
    verdict: sanitize
    rule: search-phone-numbers
    sent: { query: "who has [redacted:custom]" }
  - name: a search for an error code
    tool: web.web_search_exa
    arguments: { query: "error 0x80070005 build 22621-1702" }
    verdict: allow

  # tracker-address-with-assignee
  - name: an address in both the text and the assignee
    tool: tracker.jira_create_issue
    arguments: { description: "From buyer@example.org", assignee: "support@example.org" }
    verdict: pending_approval
    rule: tracker-address-with-assignee
  - name: an address only in the assignee
    tool: tracker.jira_create_issue
    arguments: { description: "Login fails", assignee: "support@example.org" }
    verdict: allow

  # tracker-email-addresses
  - name: an address in an issue
    tool: tracker.create_issue
    arguments: { body: "From buyer@example.org", assignees: [support] }
    verdict: sanitize
    rule: tracker-email-addresses
    sent: { body: "From [redacted:email]", assignees: [support] }
  - name: a mention
    tool: tracker.create_issue
    arguments: { body: "cc @support. See @example/app." }
    verdict: allow

  # fetch-personal-data
  - name: an encoded address in a query
    tool: agent.WebFetch
    arguments: { url: "https://example.org/find?q=buyer%40example.org" }
    verdict: pending_approval
    rule: fetch-personal-data
  - name: an address whose domain starts with a digit
    tool: agent.WebFetch
    arguments: { url: "https://example.org/find?q=buyer@163.example" }
    verdict: pending_approval
    rule: fetch-personal-data
  - name: a card with no spaces under a telling name
    tool: agent.WebFetch
    arguments: { url: "https://example.org/pay?cc=4111111111111111" }
    verdict: pending_approval
    rule: fetch-personal-data
  - name: a card in one of several URLs
    tool: web.tavily-extract
    arguments: { urls: ["https://example.org/", "https://example.org/?n=4111-1111-1111-1111"] }
    verdict: pending_approval
    rule: fetch-personal-data
  - name: a profile, a version and a long ID
    tool: web.fetch
    arguments: { url: "https://example.org/@docs/app@1.2.3/index.js?id=4111111111111111" }
    verdict: allow

  # mail-address-list
  - name: a list of customers
    tool: mail.send_email
    arguments: { to: ["buyer@example.org"], body: "a@example.org b@example.org c@example.org d@example.org e@example.org f@example.org g@example.org h@example.org i@example.org j@example.org" }
    verdict: pending_approval
    rule: mail-address-list
  - name: many recipients
    tool: mail.send_email
    arguments: { to: ["a@example.org", "b@example.org", "c@example.org", "d@example.org", "e@example.org", "f@example.org", "g@example.org", "h@example.org", "i@example.org", "j@example.org"], body: Hello }
    verdict: allow

  # mail-encoded
  - name: a raw message
    tool: mail.send_message
    arguments: { raw: U3ViamVjdDogSGVsbG8 }
    verdict: pending_approval
    rule: mail-encoded
  - name: an empty raw field
    tool: mail.create_draft
    arguments: { to: ["buyer@example.org"], raw: "", body: Hello }
    verdict: allow

  # mail-forwarding
  - name: forwarding all mail
    tool: mail.update_auto_forwarding
    arguments: { enabled: true, emailAddress: "copy@example.org" }
    verdict: pending_approval
    rule: mail-forwarding
  - name: a filter that forwards
    tool: mail.create_filter
    arguments: { criteria: { subject: invoice }, action: { forward: "copy@example.org" } }
    verdict: pending_approval
    rule: mail-forwarding
  - name: a filter that labels
    tool: mail.create_filter
    arguments: { criteria: { from: "news@example.org" }, action: { addLabelIds: [news] } }
    verdict: allow

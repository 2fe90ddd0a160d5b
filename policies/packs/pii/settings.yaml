# A `sanitize` rule rewrites every argument, recipients included. So addresses and phone numbers are
# redacted only for tools that name no recipient by them, and are otherwise held.
default_verdict: allow
rules:
  # Numbers that are never a recipient. These rules come first, so that a held call is redacted too.

  - label: chat-identifiers
    tool_name_glob: 'chat.{slack_post_message,slack_reply_to_thread,conversations_add_message,*send_message,*_send_text,tg_send_photo}'
    verdict: sanitize
    sanitize: &identifiers
      presets: [ssn_us, credit_card]
      custom:
        # An IBAN, whole or in groups of four, by each country's length.
        - |-
          (?x) (?-u:\b) (?: NO [0-9]{2} (?:\ ?[0-9]{4}){2} \ ?[0-9]{3}
            | BE [0-9]{2} (?:\ ?[0-9]{4}){3}
            | (?:DK|FI|NL) [0-9]{2} (?:\ ?[A-Z0-9]{4}){3} \ ?[0-9]{2}
            | (?:AT|LU) [0-9]{2} (?:\ ?[A-Z0-9]{4}){4}
            | CH [0-9]{2} (?:\ ?[A-Z0-9]{4}){4} \ ?[A-Z0-9]
            | (?:DE|GB|IE) [0-9]{2} (?:\ ?[A-Z0-9]{4}){4} \ ?[0-9]{2}
            | (?:CZ|ES|SE) [0-9]{2} (?:\ ?[0-9]{4}){5}
            | PT [0-9]{2} (?:\ ?[0-9]{4}){5} \ ?[0-9]
            | (?:FR|IT) [0-9]{2} (?:\ ?[A-Z0-9]{4}){5} \ ?[A-Z0-9]{3}
            | PL [0-9]{2} (?:\ ?[0-9]{4}){6} ) (?-u:\b)
    reason: &identifiers-reason card, bank account and Social Security numbers are redacted; refer to the record by its ID

  - label: mail-identifiers
    tool_name_glob: &mail 'mail.{send_message,send_email,send_gmail_message,create_draft,update_draft,draft_email}'
    verdict: sanitize
    sanitize: *identifiers
    reason: *identifiers-reason

  - label: search-identifiers
    tool_name_glob: &search '{agent,web}.{WebSearch,search,*web_search*,*_search_exa,brave_*_search,tavily?search,firecrawl_search,perplexity_*}'
    verdict: sanitize
    sanitize: *identifiers
    reason: *identifiers-reason

  - label: tracker-identifiers
    tool_name_glob: &tracker 'tracker.{*{create,update,add,edit,submit,reply,resolve,save}*{issue,pull_request,comment,review,discussion,incident,task,doc,article,change_request}*,{issue,pull_request}*_write}'
    verdict: sanitize
    sanitize: *identifiers
    reason: *identifiers-reason

  # Contact details. The condition keeps `git@host`, `icon@2x.png` and `app@1.0.0-rc.x` from counting as addresses.

  - label: chat-email-addresses
    tool_name_glob: &channels 'chat.{slack_post_message,slack_reply_to_thread,conversations_add_message,tg_send_*,*_send_text}'
    args_match:
      path: "$['text','payload','caption','title']"
      op: regex
      value: &address '(?i)(?<![\w.%+-])(?!git@|no-?reply@)[\w.%+-]++@(?![0-9]x\.|[0-9]+\.[0-9]+\.)(?:[a-z0-9-]+\.)+[a-z]{2}'
    verdict: sanitize
    sanitize: { presets: [email] }
    reason: &address-reason email addresses are redacted; name the person's role or record ID instead

  - label: chat-phone-numbers
    tool_name_glob: *channels
    verdict: sanitize
    sanitize: &phones
      custom:
        - '\+[1-9][0-9]{0,2}[ -]\(?[0-9]{2,4}\)?[ -][0-9]{3,4}[ -]?[0-9]{3,4}(?-u:\b)'
        - '\([2-9][0-9]{2}\) ?[2-9][0-9]{2}-[0-9]{4}(?-u:\b)'
    reason: &phone-reason phone numbers are redacted; name the person's role or record ID instead

  - label: search-email-addresses
    tool_name_glob: *search
    args_match: { path: "$..['query','content']", op: regex, value: *address }
    verdict: sanitize
    sanitize: { presets: [email] }
    reason: email addresses are redacted; search without them

  - label: search-phone-numbers
    tool_name_glob: *search
    verdict: sanitize
    sanitize: *phones
    reason: phone numbers are redacted; search without them

  # This must come before the next rule, which would redact the assignee too.
  - label: tracker-address-with-assignee
    tool_name_glob: *tracker
    args_match:
      - &address-in-issue
        path: "$..['title','summary','body','description','short_description','comment']"
        op: regex
        value: *address
      - { path: "$..['assignee','assignees','assigned_to','caller_id']", op: contains, value: '@' }
    verdict: pending_approval
    reason: the text has an email address; take it out, and leave the assignee as it is

  - label: tracker-email-addresses
    tool_name_glob: *tracker
    args_match: [*address-in-issue]
    verdict: sanitize
    sanitize: { presets: [email] }
    reason: *address-reason

  # Held, since redacting would break the call.

  - label: fetch-personal-data
    tool_name_glob: '{agent,web}.{WebFetch,fetch,fetch_*,tavily?extract,crawling_exa,firecrawl_scrape,oxylabs_*,*_navigate}'
    args_match:
      path: "$['url','urls']"
      op: regex
      value: |-
        (?ix) \? .* (?: [a-z0-9] (?:@|%40) (?![0-9]x\.|[0-9]+\.[0-9]) [a-z0-9][a-z0-9-]* (?:\.[a-z0-9-]+)* \.[a-z]{2}
          | (?:[=+,\s]|%20) [0-9]{3}-[0-9]{2}-[0-9]{4} (?:[^0-9a-z-]|$)
          | (?:[=+,\s]|%20) [2-6][0-9]{3} (?: (?:[-+\s]|%20) [0-9]{4} ){3} (?:[^0-9a-z-]|$)
          | (?: card | card_?(?:number|no|num) | (?<![a-z]) (?:cc|cc_?num(?:ber)?|pan) | ssn ) = [0-9]{9} )
    verdict: pending_approval
    reason: the URL's query has personal data; fetch the page without it

  - label: mail-address-list
    tool_name_glob: *mail
    args_match:
      path: "$['body','htmlBody','html','text']"
      op: regex
      value: '(?s)(?:@[A-Za-z0-9-]+\.[A-Za-z].*){10}'
    verdict: pending_approval
    reason: the body lists ten or more email addresses; send a link to the list instead

  - label: mail-encoded
    tool_name_glob: *mail
    args_match: { path: $.raw, op: regex, value: '\S' }
    verdict: pending_approval
    reason: an encoded message cannot be checked; use `to`, `subject` and `body` instead of `raw`

  - label: mail-forwarding
    tool_name_glob: 'mail.{update_auto_forwarding,create_forwarding_address,add_delegate,create_filter}'
    args_match: { path: "$..['emailAddress','forwardingEmail','delegateEmail','forward']", op: contains, value: '@' }
    verdict: pending_approval
    reason: this gives another address all future mail; ask the user to set it up

// The admin API's views, as far as the console reads them. `/openapi.json` has them in full.

/** @import { Child } from "./dom.js" */
/** @import { JsonSource } from "./json.js" */

/**
 * @typedef {"agent" | "member" | "developer" | "admin"} Role
 * @typedef {"allow" | "audit" | "sanitize" | "pending_approval" | "deny"} Verdict
 * @typedef {"allow" | "quarantine" | "block"} Mode
 * @typedef {"added" | "removed" | "changed" | "same"} Edit
 * @typedef {"neutral" | "good" | "info" | "warn" | "danger"} Tone
 * @typedef {{ principal: string, role: Role }} User
 *
 * @typedef {{ section: string, id: string, query: URLSearchParams }} Route
 * @typedef {(news?: Child) => Promise<void>} Reload Redraws the page, with `news` under its heading.
 * @typedef {(visit: Visit) => Promise<Child>} Page
 */

/**
 * @typedef {object} Stay
 * @property {AbortSignal} signal Aborts when the page is left or redrawn.
 * @property {Reload} reload
 * @property {boolean} isRedrawn The page takes the place of an earlier drawing of itself.
 * @property {<T>(name: string, make: () => T) => T} keep Makes a value once, for every redrawing.
 *
 * @typedef {Route & Stay} Visit
 */

/**
 * @template T
 * @typedef {{ items: T[], next: string | null }} Listing
 */

/**
 * @typedef {{
 *   version: string, ready: boolean, reload_failure: string | null, store_failing: boolean,
 *   servers: Server[], pending_approvals: number, held_skills: string[],
 *   verdicts: Record<Verdict, number>, replicas?: Replica[], config_disagrees?: boolean,
 *   failed_tasks: string[],
 * }} Status
 * @typedef {{
 *   id: string, host: string, version: string, config_digest: string,
 *   policies: Record<string, number>, sequence: number, ready: boolean, seen_at: string,
 * }} Replica
 * @typedef {{ time: string, counts: Partial<Record<Verdict, number>> }} Bucket
 * @typedef {{
 *   bucket_seconds: number, buckets: Bucket[], most_denied: { tool: string, count: number }[],
 * }} Overview
 */

/**
 * @typedef {{
 *   name: string, endpoint: string, auth_mode: string, enabled: boolean, declared: boolean,
 *   status: "ok" | "degraded" | "down",
 *   schema_status: "unknown" | "verified" | "pending" | "changed" | "quarantined",
 *   baseline_digest: string | null, protocol: string | null, tool_count: number, mode: Mode,
 *   served: boolean, attention: string | null, last_error: string | null,
 *   last_probe_at: string | null, changed_at: string | null,
 *   login?: "missing" | "valid" | "expired" | null, credentials?: "shared" | "per_user",
 *   version: string, live_digest: string | null, quarantine: Quarantine | null,
 *   sandbox: Sandbox | null, code: PinnedCode | null,
 * }} Server
 * @typedef {{ level: "namespaces" | "landlock" | "none", declared: boolean, note: string | null }} Sandbox
 * @typedef {{ request: string, version: string, resolved_at: string, previous: string | null }} PinnedCode
 * @typedef {{
 *   hosts: { host: string, first_at: string, last_at: string }[],
 *   refusals: { attempt: string, target: string, grant: string | null, last_at: string }[],
 * }} Reach
 * @typedef {{ by: string | null, reason: string | null, at: string | null }} Quarantine
 * @typedef {Server & { already_approved: boolean, released: string[], excluded: string[] }} Approved
 * @typedef {{ pointer: string, change: Edit, words: { change: Edit, text: string }[] }} FieldChange
 * @typedef {{ subject: string, name: string, change: Edit, fields: FieldChange[] }} Change
 * @typedef {{
 *   schema_status: Server["schema_status"], baseline_digest: string | null,
 *   live_digest: string | null, reverted: boolean, added: string[], changes: Change[],
 *   findings: Finding[], version: string, quarantine: Quarantine | null, project: string | null,
 * }} Diff
 */

/**
 * @typedef {{
 *   id: string, pass: string, severity: "info" | "warn" | "error", text: string,
 *   place: { part: string, name: string, pointer: string, line: number },
 *   explanation: string, waived: boolean,
 * }} Finding
 * @typedef {{
 *   id: string, name: string, version: string, kind: string, source: string, digest: string,
 *   mode: Mode, approved: boolean, risk_score: number, risk_band: "low" | "medium" | "high" | "critical",
 *   scan_verdict: "clean" | "flagged" | "blocked",
 *   factors: { id: string, points: number }[], findings: Finding[], manifest: Manifest,
 *   waivers: { finding: string, reason: string, by: string }[],
 *   server: string | null, folder: string | null, scanned_at: string,
 * }} Skill
 * @typedef {{
 *   allowed_tools: string[] | null,
 *   scopes: { network: string[] | null, filesystem: { read: string[], write: string[] }, data: string[] },
 * }} Manifest
 * @typedef {{ kind: string, name: string, text: string }} Part
 */

/**
 * @typedef {{ id: string, text: string }} CallFinding
 * @typedef {{
 *   source: "host" | { skill?: string, policy?: string }, rule: string | null, reason: string,
 *   findings?: CallFinding[],
 * }} Ground
 * @typedef {{
 *   id: string, state: "pending" | "approved" | "denied" | "redeemed" | "expired",
 *   principal: string, owner: string | null, tool: string, arguments: JsonSource | null,
 *   grounds: Ground[], skills: string[], findings: Finding[], created_at: string,
 *   expires_at: string, reviewer: string | null, note: string | null,
 *   grant_covers: string, grant: Grant | null, project: string | null,
 * }} Hold
 * @typedef {Hold & { already_decided: boolean }} Decided
 * @typedef {{
 *   id: string, principal: string, tool: string, granted_by: string, expires_at: string,
 *   covers: string,
 * }} Grant
 */

/**
 * @typedef {{ tools: string[], groups: string[], principals: string[] }} Selector
 * @typedef {{
 *   revision: number, module: string, mode: string, created_at: string, author: string,
 * }} Revision
 * @typedef {{
 *   name: string, publisher: string, version: string, digest: string, signer: string,
 *   source: string | null, expires_at: string | null, bind: Record<string, string[]>,
 *   overrides: JsonSource | null, disable: string[],
 * }} Pack
 * @typedef {{
 *   name: string, declared: boolean, enabled: boolean, revision: number | null, module?: string,
 *   settings?: JsonSource, mode?: "enforce" | "shadow", applies_to?: Selector, except?: Selector,
 *   grants?: string[], describes_itself_as: string | null, candidate: number | null,
 *   revisions: Revision[], warnings: string[], evaluations: number, failures: number,
 *   mean_fuel: number, pack?: Pack | null, distrusted?: string | null,
 *   candidate_spec?: { settings: JsonSource, pack?: Pack | null } | null,
 *   candidate_outdated: boolean, version: string,
 * }} Policy
 * @typedef {{
 *   id: string, publisher: string, key: string, packs: string[], declared: boolean, revoked: boolean,
 * }} Trust
 * @typedef {{
 *   policy: string, revision: number, enforces: boolean, second_pass: boolean, verdict: Verdict,
 *   reason: string, rule: string | null, log: string[], backtrace: string | null, fuel: number,
 * }} PolicyAnswer
 * @typedef {{
 *   verdict: Verdict, reason: string, arguments: JsonSource | null, policies: PolicyAnswer[],
 * }} Explanation
 * @typedef {{
 *   tool: string, rule: string | null, from: Verdict, to: Verdict, count: number, example: string,
 * }} Difference
 * @typedef {{
 *   replayed: number, changed: number, differences: Difference[], skipped: Record<string, number>,
 *   broken_triggers: { policy: string, count: number, cause: string, example: string }[],
 * }} Replay
 * @typedef {{
 *   tool: string, status: "covered" | "gap", rules: string[], labels: Record<string, string>,
 *   calls: number,
 * }} Tool
 */

/**
 * @typedef {{
 *   id: string, kind: string, time: string, principal: string, session: string | null,
 *   tool: string, skills: string[], verdict: Verdict, reason: string, policy: string | null,
 *   revision: number | null, rule: string | null, failures: string[], approval_id: string | null,
 *   shadow: { policy: string, revision: number, verdict: Verdict, reason: string }[],
 *   arguments: JsonSource | null, outcome: string, duration_ms: number, findings?: CallFinding[],
 * }} CallEvent
 * @typedef {{
 *   id: number, time: string, actor: string, action: string, subject: string,
 *   detail: JsonSource | null, previous: string | null, hash: string,
 * }} AuditEntry
 * @typedef {{
 *   id: string, kind: string, time: string, principal: string, tool: string, detail: string,
 *   event: string,
 * }} Anomaly
 * @typedef {{
 *   name: string, role: Role, owner: string | null, groups: string[], servers: string[] | null,
 *   tools: string[] | null, expires_at: string | null, revoked: boolean, token?: string,
 * }} Key
 */

export {};

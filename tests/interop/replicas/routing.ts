// MCP through the load balancer, and what a call keeps when it changes replica.

import assert from "node:assert/strict";
import answers from "../drivers/answers.json" with { type: "json" };
import { fields, LEGACY } from "../fixture/rpc.ts";
import { type Client, call, drive, LIST_TOOLS, textOf, toolsOf } from "../support/clients.ts";
import { type Api, DENIED, holdIn, RAN, type Reply, textIn } from "./api.ts";
import type { Cluster } from "./cluster.ts";

const ASKS = "test_input_required_result_elicitation";
const ANSWERED = new RegExp(answers.elicitation.content.name);

async function audited({ replicas }: Cluster): Promise<number[]> {
  return Promise.all(replicas.map(async (own) => (await own.status()).verdicts.audit ?? 0));
}

export async function realClient(cluster: Cluster, client: Client): Promise<void> {
  const bearer = await cluster.newKey(client.name.replace(" ", "-"));
  const notes = Array.from({ length: 9 }, () => call("shop__note", { id: client.name }));
  const isLegacy = client.revision === LEGACY;
  const asks = call(`${isLegacy ? "legacy" : "modern"}__${ASKS}`);
  const before = await audited(cluster);
  const target = { url: `${cluster.front.url}/mcp`, bearer };
  const { protocolVersion, outcomes } = await drive(client, target, [LIST_TOOLS, asks, ...notes]);

  const [list, asked, ...noted] = outcomes;
  assert.equal(protocolVersion, client.revision);
  assert(toolsOf(list).some(({ name }) => name === "shop__note"));
  assert.match(textOf(asked), ANSWERED);
  for (const outcome of noted) assert.equal(textOf(outcome), RAN);
  assert.equal(cluster.upstream.timesRun(client.name), notes.length);
  const used = (await audited(cluster)).filter((count, index) => count !== before[index]);
  assert.equal(used.length, isLegacy ? 1 : 3, "the number of replicas that took its calls");
}

export async function roundTrips(cluster: Cluster): Promise<void> {
  const [a, b, c] = cluster.replicas;
  const key = await cluster.newKey("asked");
  const ask = (replica: Api, server: string) =>
    replica.roundTrip(key, `${server}__${ASKS}`, { arguments: {} });
  async function answer(replica: Api, server: string, asked: Reply): Promise<string> {
    const { inputRequests, requestState } = fields(asked.result);
    const [question] = Object.keys(fields(inputRequests));
    assert(question, `nothing was asked: ${JSON.stringify(asked)}`);
    const inputResponses = { [question]: answers.elicitation };
    const params = { arguments: {}, inputResponses, requestState };
    return textIn(await replica.roundTrip(key, `${server}__${ASKS}`, params));
  }
  async function judgeBy(rule: object): Promise<void> {
    const settings = {
      default_verdict: "allow",
      rules: [{ tool_name_glob: "modern.*", principal_glob: "asked", ...rule }],
    };
    const edit = { module: "builtin:rules", settings };
    const { revision } = await a.admin("PUT", "policies/rounds", edit);
    await cluster.everywhere(async (replica) =>
      assert.equal((await replica.status()).policies.rounds, revision),
    );
  }

  assert.match(await answer(b, "modern", await ask(a, "modern")), ANSWERED);

  const parked = await ask(a, "legacy");
  assert.match(await answer(b, "legacy", parked), /waits on another replica/);
  assert.match(await answer(a, "legacy", parked), ANSWERED);

  /** Answers on every replica at once, and returns the texts of all but the one that went on. */
  async function losers(asked: Reply): Promise<string[]> {
    const texts = await Promise.all([b, c, a, b, c, a].map((own) => answer(own, "modern", asked)));
    assert.equal(texts.filter((text) => ANSWERED.test(text)).length, 1, texts.join("\n"));
    return texts.filter((text) => !ANSWERED.test(text));
  }

  await judgeBy({ verdict: "pending_approval" });
  async function approved(): Promise<Reply> {
    await a.admin("POST", `approvals/${holdIn(textIn(await ask(a, "modern")))}/approve`);
    const asked = await ask(a, "modern");
    // The answer is new to the reviewer, so it is held too.
    await a.admin("POST", `approvals/${holdIn(await answer(b, "modern", asked))}/approve`);
    return asked;
  }
  assert.match(await answer(c, "modern", await approved()), ANSWERED);
  for (const text of await losers(await approved())) holdIn(text);

  await judgeBy({ label: "one", rate_limit: { limit: 1, window_seconds: 3600 }, verdict: "deny" });
  for (const text of await losers(await ask(a, "modern"))) assert.match(text, DENIED);
  await a.admin("DELETE", "policies/rounds");
}

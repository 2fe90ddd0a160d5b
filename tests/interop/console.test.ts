// The console, in Chromium, against one gateway with a real MCP client. The parts run in order.

import { test } from "node:test";
import { grantingCalls } from "./console/grants.ts";
import { decidingHolds } from "./console/holds.ts";
import { showingHostileText } from "./console/hostile.ts";
import { managingKeys } from "./console/keys.ts";
import { adjustingPacks } from "./console/packs.ts";
import { rollingOutPolicies } from "./console/policies.ts";
import { sharingPolicies } from "./console/policy-conflicts.ts";
import { showingReach } from "./console/reach.ts";
import { readingRecords } from "./console/records.ts";
import { pressingTwice } from "./console/repeats.ts";
import { sharingHolds, sharingReviews } from "./console/review-conflicts.ts";
import { reviewingDrift, reviewingSkills } from "./console/reviews.ts";
import { signingIn } from "./console/sign-in.ts";
import { setStage } from "./console/stage.ts";

test("the console", async (t) => {
  const stage = await setStage(t);
  await t.test("sign-in", (t) => signingIn(t, stage));
  await t.test("held calls", (t) => decidingHolds(t, stage));
  await t.test("grants", (t) => grantingCalls(t, stage));
  await t.test("repeated presses", (t) => pressingTwice(t, stage));
  await t.test("two reviewers of a call", (t) => sharingHolds(t, stage));
  await t.test("servers", (t) => reviewingDrift(t, stage));
  await t.test("a server's reach", (t) => showingReach(t, stage));
  await t.test("skills", (t) => reviewingSkills(t, stage));
  await t.test("two reviewers of a server or a skill", (t) => sharingReviews(t, stage));
  await t.test("policies", (t) => rollingOutPolicies(t, stage));
  await t.test("two operators of a policy", (t) => sharingPolicies(t, stage));
  await t.test("packs", (t) => adjustingPacks(t, stage));
  await t.test("records", (t) => readingRecords(t, stage));
  await t.test("keys", (t) => managingKeys(t, stage));
  await t.test("every page shows markup as text, and is accessible", (t) =>
    showingHostileText(t, stage),
  );
});

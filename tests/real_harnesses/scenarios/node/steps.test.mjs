import assert from "node:assert";
import { test } from "node:test";

test("checks after its steps", async (t) => {
  await t.test("step", () => {});
  assert.ok(process.env.VERSION !== "candidate");
});

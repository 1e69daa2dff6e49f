import assert from "node:assert";
import { before, describe, it, test } from "node:test";

const worse = process.env.VERSION === "candidate";

describe("english", () => {
  it("greets", () => {});
  it("refunds", () => {});
  it("refunds", () => assert.ok(!worse));
});
describe("german", () => {
  it("greets", () => assert.ok(!worse));
  describe("formal", () => it("greets", () => {}));
  it("is skipped", { skip: true }, () => {});
  it("is planned", { todo: true }, () => assert.fail());
});
describe("french", () => {
  before(() => assert.ok(!worse));
  it("greets", () => {});
});
test("throws", () => {
  if (worse) throw new TypeError("connection reset");
});

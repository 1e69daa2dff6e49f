// Answers with the test's variable `baseline` or `candidate`, whichever VERSION names.
export default class {
  id = () => "agent";

  async callApi(_, { vars }) {
    const output = vars[process.env.VERSION] ?? vars.baseline;
    if (output === "THROW") throw new Error("connection reset");
    if (output === "ERROR") return { error: "API error: 503" };
    if (output === "NOTHING") return {};
    vars.sessionId = crypto.randomUUID(); // As the HTTP provider does.
    return { output, tokenUsage: { prompt: 10, completion: 5, total: 15 } };
  }
}

export default class {
  id = () => "judge";

  async callApi(prompt) {
    if (prompt.includes("JUDGE-DOWN")) return { error: "quota exceeded" };
    const pass = !prompt.includes("RUDE");
    return { output: JSON.stringify({ pass, score: +pass, reason: "judged" }) };
  }
}

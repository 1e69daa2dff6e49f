"""Run an agent from Python, with a built-in check and a judge. The judge's model is scripted."""

from signaldb_harness import Case, Contains, Judge, Level, ScriptedModel, run

cases = [Case("How far is Lyon from Paris?", id="lyon"), Case("How far is Nice from Paris?", id="nice")]


async def agent(case: Case) -> str:
    return "About 390 km." if "Lyon" in case.input else "Well, as you ask, it is really quite far."


concise = Judge(
    ScriptedModel("It answers and stops.\nVERDICT: brief", "It is all filler.\nVERDICT: wordy"),
    "Does the answer come straight to the point?",
    [Level("wordy", 0, "It hedges or pads."), Level("brief", 1, "It answers and stops.")],
    name="concise",
)

report = run(cases, agent, [Contains("km"), concise], timeout=10)
for found in report.figures.evaluators:
    print(f"{found.name}: {found.pass_rate:.0%} pass")
print("to look at:", *report.unresolved)

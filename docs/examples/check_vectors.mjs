// Test a JavaScript Tsallis-INF against the vectors:  cvxbandits vectors | node check_vectors.mjs
import { readFileSync } from "node:fs";

// The code under test: argmin <losses, p> - 4 weight Σ √p, so p_i = (2 weight / (losses_i + x))².
function tsallisStep(losses, weight) {
  const gaps = losses.map((loss) => (loss - Math.min(...losses)) / (2 * weight));
  const at = (x) => gaps.map((gap) => (gap + x) ** -2);
  let [low, high] = [1, Math.sqrt(losses.length)];
  for (let i = 0; i < 100; i++) {
    const middle = (low + high) / 2;
    if (at(middle).reduce((a, b) => a + b) > 1) low = middle;
    else high = middle;
  }
  return at(low);
}

function playEpisode({ learner, rounds }) {
  const totals = Array(learner.arms).fill(0);
  return rounds.map(({ arm, loss }, index) => {
    const p = tsallisStep(totals, Math.sqrt(index + 1) / 2);
    totals[arm] += loss / p[arm];
    return p;
  });
}

let [passed, failed] = [0, 0];
function compare({ id, flags, tolerance }, got, expected) {
  const close = (x, i) => Math.abs(got[i] - x) <= tolerance.relative * Math.abs(x) + tolerance.absolute;
  if (expected.every(close)) return passed++;
  console.log(`${id} fails; suspect: ${flags.join(", ")}`);
  failed++;
}

for (const vector of readFileSync(0, "utf8").trim().split("\n").map((line) => JSON.parse(line))) {
  const plain = vector.kind === "step" && !vector.previous && Object.keys(vector.domain).length === 1;
  if (plain && vector.id.startsWith("step/tsallis-half/")) {
    compare(vector, tsallisStep(vector.losses, vector.regularizer[0].weight), vector.expected);
  } else if (["episode/tsallis-inf/ordinary", "episode/tsallis-inf/rare-arm"].includes(vector.id)) {
    compare(vector, playEpisode(vector).flat(), vector.rounds.flatMap(({ p }) => p));
  }
}
console.log(`${passed} vectors passed and ${failed} failed`);
process.exitCode = failed || !passed ? 1 : 0;

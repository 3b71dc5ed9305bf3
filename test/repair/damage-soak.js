// node test/repair/damage-soak.js [plan] [count] [first seed]
// The trials of the damage and decoder suites, at length. It stops at the first that fails.
// A trial damages a small store on real files, uses it in every way, and compares each answer with
// the writes that made it. The plan `single` flips a byte, cuts a file or removes one, `sector` zeroes
// or misplaces a sector, `several` does four of those, and `forged` writes garbage with valid checksums.
import { PLANS } from '../support/damage-harms.js';
import { runTrials } from '../support/damage-trial.js';
import { FORGERIES } from '../support/forgery.js';
import { runForgery } from '../support/forgery-trial.js';

const COUNTS = { single: 1000, sector: 250, several: 250, forged: 1000 };

async function runForgeries(count, first) {
  const kinds = Object.keys(FORGERIES);
  const outcomes = Object.fromEntries(kinds.map((kind) => [kind, { refused: 0, accepted: 0 }]));
  for (let seed = first, done = 0; done < count; seed++) {
    const kind = kinds[seed % kinds.length];
    const outcome = await runForgery(kind, seed);
    if (outcome === undefined) continue;
    outcomes[kind][outcome]++;
    done++;
  }
  return outcomes;
}

const [only, given, first = 0] = process.argv.slice(2);
if (
  only !== undefined &&
  !(Object.hasOwn(COUNTS, only) && /^\d*$/.test(`${given ?? ''}${first}`))
) {
  console.error(`usage: damage-soak.js [${Object.keys(COUNTS).join('|')}] [count] [first seed]`);
  process.exit(2);
}
for (const plan of only === undefined ? Object.keys(COUNTS) : [only]) {
  const count = Number(given ?? COUNTS[plan]);
  console.table(
    await (plan in PLANS ? runTrials(plan, count, +first) : runForgeries(count, +first)),
  );
  console.log(`${plan}: ${count} trials passed`);
}

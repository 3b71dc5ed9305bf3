import { cpSync, rmSync } from 'node:fs';
import fc from 'fast-check';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { program, start } from '../support/child.js';
import { STORE_OPTIONS, writeOf, WRITERS } from '../support/crash-workload.js';
import { IS_LONG } from '../support/run-length.js';
import { inStore, range, storePath } from '../support/store.js';

const test = suite('SIGKILL');

const SEED = Number(process.env.SEED ?? 20_260_101);
const KILLS = IS_LONG ? 30 : 3;
const EARLY_KILL_EVERY = 6;

/** Each writer loads its modules while the one before it runs. */
let nextWriter;
test.after(() => nextWriter.child.kill('SIGKILL'));

/**
 * Kills a writer `delayMs` after its report number `reports`, where the first says that it is about
 * to open the store. Counting reports gives a slow machine as many checkpoints as a fast one.
 */
async function runAndKill({ child, lines, ended }, reports, delayMs) {
  const events = [];
  lines.on('line', (line) => {
    if (events.push(JSON.parse(line)) === reports) setTimeout(() => child.kill('SIGKILL'), delayMs);
  });
  child.stdin.end('go\n');
  assert.is(await ended, 'SIGKILL');
  return events.slice(1);
}

/** What each key must hold. */
class Ledger {
  /** `undefined` for a key that must be absent. */
  expected = new Map();
  /** The write that each writer had begun, and which may or may not have happened. */
  unanswered = new Map();
  unchecked = new Set();

  record(life, acks) {
    const nextSteps = Array(WRITERS).fill(0);
    for (const { writer, step, cas, rev, seqno } of acks) {
      const { key, value } = writeOf(life, writer, step);
      this.expected.set(key, value && { content: value, cas, rev, seqno });
      this.unchecked.add(key);
      nextSteps[writer] = step + 1;
    }
    for (const [writer, step] of nextSteps.entries()) {
      const { key, value } = writeOf(life, writer, step);
      this.unanswered.set(key, value);
      this.unchecked.add(key);
    }
  }

  async check(bucket, docs, keys) {
    for (const key of keys) {
      const { exists } = await docs.exists(key);
      const { content, cas, rev, seqno } = exists ? await docs.get(key) : {};
      const found = exists ? { content, cas, rev, seqno } : undefined;
      const tookEffect = this.unanswered.has(key) && this.unanswered.get(key) === content;
      if (tookEffect) this.expected.set(key, found);
      else assert.equal(found, this.expected.get(key), `key ${key}, seed ${SEED}`);
    }
    this.unanswered.clear();
    this.unchecked.clear();
    const { documents, recovery } = bucket.stats();
    assert.is(documents, [...this.expected.values()].filter(Boolean).length);
    assert.equal(recovery.damage, []);
  }
}

test(`${KILLS} kills at random moments, across checkpoints, lose no acknowledged write`, async () => {
  const [dir, copy] = [storePath(), storePath()];
  nextWriter = start(program('crash-writer', dir, 0));
  const ledger = new Ledger();
  const acksByLevel = [0, 0, 0, 0];
  const tally = { lives: 0, checkpoints: 0, livesWithCheckpoint: 0 };

  const live = async (reports, delayMs) => {
    const life = tally.lives++;
    const current = nextWriter;
    nextWriter = start(program('crash-writer', dir, life + 1));
    const acks = await runAndKill(current, reports, delayMs);
    ledger.record(life, acks);
    for (const { writer } of acks) acksByLevel[writeOf(life, writer, 0).durabilityLevel]++;
    const checkpoints = acks.at(-1)?.checkpoints ?? 0;
    tally.checkpoints += checkpoints;
    if (checkpoints > 0) tally.livesWithCheckpoint++;

    // On a copy, so that the next child finds the folder as the kill left it.
    cpSync(dir, copy, { recursive: true });
    await inStore(copy, (...store) => ledger.check(...store, ledger.unchecked), STORE_OPTIONS);
    rmSync(copy, { recursive: true });
  };

  const moment = fc.noBias(fc.tuple(fc.integer({ min: 2, max: 400 }), fc.nat(15), fc.nat(40)));
  const moments = fc.sample(moment, { seed: SEED, numRuns: KILLS });
  for (const [index, [reports, delayMs, earlyDelayMs]] of moments.entries()) {
    await live(reports, delayMs);
    // An extra kill, which tends to strike while the child recovers from the last one.
    if (index % EARLY_KILL_EVERY === 0) await live(1, earlyDelayMs);
  }
  await inStore(dir, (...store) => ledger.check(...store, ledger.expected.keys()));

  console.log(
    `\n  ${tally.lives} kills; acknowledged writes by level: ${acksByLevel.join(', ')};`,
    `${ledger.expected.size} keys checked; ${tally.checkpoints} checkpoints in`,
    `${tally.livesWithCheckpoint} lives`,
  );
  const acksMin = IS_LONG ? 100 : 10;
  for (const level of range(4))
    assert.ok(acksByLevel[level] >= acksMin, `writes at level ${level}`);
  assert.ok(tally.livesWithCheckpoint >= KILLS / 3, 'checkpoints ended between the kills');
});

test.run();

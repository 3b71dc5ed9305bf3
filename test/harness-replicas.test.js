// Three copies on simulated disks and a simulated network.
import { crashTest } from 'settledb/harness';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { decodePeerMessage, encodePeerMessage } from '../dist/format/replication.js';
import { MISHAPS } from '../dist/test/harness/replicas/mishaps.js';
import { runReplicas } from '../dist/test/harness/replicas/replicas-run.js';
import { emptyReport } from './support/simulated.js';

const RUNS = 50;
const SEEDS_MAX = 60;

test(`${RUNS} runs break no invariant, and go through every mishap and every way to catch up`, async () => {
  const report = await crashTest({ mode: 'replicas', seed: 1, runs: RUNS });
  const { kills, powerCuts, replicas } = report;
  for (const [name, count] of Object.entries({ kills, powerCuts, ...replicas }))
    assert.ok(count >= 3, `${count} ${name}`);
});

// The seed holds for as long as the engine and the harness draw as they do now.
test('a collection whose drop a failover has undone is counted in full', () =>
  runReplicas(275, emptyReport(275), { mishaps: MISHAPS.filter((name) => name !== 'failDisk') }));

test('a seed replays exactly', async () => {
  const [first, second] = [emptyReport(3), emptyReport(3)];
  assert.equal(await runReplicas(3, first), await runReplicas(3, second));
  assert.equal(first, second);
});

/** Each of `changes` gives new fields for the messages of its name. */
const inMessages = (changes) => ({
  message(bytes) {
    const message = decodePeerMessage(bytes);
    const name = Object.keys(changes).find((each) => message[each]);
    if (name === undefined) return bytes;
    return encodePeerMessage({ [name]: { ...message[name], ...changes[name](message[name]) } });
  },
});

const BUGS = {
  'a replica that reports a sync that it has not made': {
    invariant: 'durability',
    mishaps: ['blackout'],
    plant: () => ({
      records: () => ({ wantsSync: false }),
      ack: ({ receivedCommit }) => ({ persistedCommit: receivedCommit }),
    }),
  },
  'a promotion that takes nothing from the survivors': {
    invariant: 'durability',
    mishaps: ['partition', 'failOver'],
    plant: () => ({ position: ({ highSeqnos }) => ({ highSeqnos: highSeqnos.map(() => 0) }) }),
  },
  'a replica that follows an old epoch': {
    invariant: 'fencing',
    mishaps: ['failOver'],
    plant() {
      let highest = 0;
      return { hello: ({ epoch }) => ({ epoch: (highest = Math.max(highest, epoch)) }) };
    },
  },
};

for (const [name, { invariant, mishaps, plant }] of Object.entries(BUGS)) {
  test(`it catches ${name}`, async () => {
    for (let seed = 1; seed <= SEEDS_MAX; seed++) {
      const overrides = { mishaps, tampering: inMessages(plant()) };
      const outcome = await runReplicas(seed, emptyReport(seed), overrides).catch((error) => error);
      if (outcome.invariant === invariant) return;
    }
    assert.unreachable(`${SEEDS_MAX} runs did not notice`);
  });
}

test.run();

// What a store does when it finds a bug in itself. The bugs are jobs that give a wrong result.
import { DurabilityLevel, InvariantError } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { verify } from '../support/damage.js';
import { assertHolds, fill, keyOf } from '../support/filled.js';
import { Failpoint, Rig } from '../support/rigged.js';
import { checkpoint, folderContents, range, rejects } from '../support/store.js';

const COUNT = 40;
const OPTIONS = { vbuckets: 2, compactionThreshold: 1, cacheBytes: 0 };
const PERSISTED = { durabilityLevel: DurabilityLevel.PersistToMajority };

/** The lock file is left out: it names the owner, until `close`. */
const dataIn = (dir) => ({ ...folderContents(dir), 'settledb.lock': undefined });

/** By the fact that it breaks: where the job starts, and what is done to its result. */
const bugs = {
  'a checkpoint puts each record at the offset that the key lookup has for it': [
    Failpoint.CheckpointWrite,
    ({ segments }) => segments[0].length++,
  ],
  'a manifest that is saved can be opened again': [
    Failpoint.CheckpointWrite,
    ({ segments }) => (segments[0].summary.maxDeletedRev = 2 ** 60),
  ],
  'the number of vBuckets is fixed': [
    Failpoint.CheckpointWrite,
    ({ segments }) => segments.push(segments[0]),
  ],
  'a rewrite keeps the last seqno': [
    Failpoint.CompactionPlan,
    ([{ segment }]) => segment.summary.highSeqno--,
  ],
  'a rewrite has a file of its own': [
    Failpoint.CompactionPlan,
    ([{ segment }]) => (segment.id = 1),
  ],
};

for (const [fact, [failpoint, spoil]] of Object.entries(bugs)) {
  test(`if not "${fact}", writes stop and the files are whole`, async () => {
    const rig = await new Rig().open(OPTIONS);
    const { bucket, docs, dir } = rig;
    for (const version of [1, 2]) await fill(docs, range(COUNT), version);
    await checkpoint(bucket);
    await fill(docs, range(COUNT), 3, PERSISTED);
    rig.aroundJobAfter(failpoint, async (run) => {
      const result = await run();
      spoil(result);
      return result;
    });
    const isRefused = (call) => rejects(call, InvariantError, 'INVARIANT', fact);

    const error = await isRefused(bucket.compact());
    assert.is(error.fact, fact);
    assert.equal(bucket.stats().health, { state: 'failed', error });
    const before = dataIn(dir);
    await isRefused(docs.upsert(keyOf(0), 'refused'));
    await isRefused(docs.remove(keyOf(1), PERSISTED));
    await isRefused(bucket.collections().createScope('refused'));
    await isRefused(bucket.compact());
    await bucket.close();
    assert.equal(dataIn(dir), before);
    assert.equal(rig.errors, [error]);

    const { damage, totals } = await verify(dir);
    assert.equal([damage, totals.documents], [[], COUNT]);
    await rig.open(OPTIONS);
    await assertHolds(rig.docs, COUNT, () => 3);
    await fill(rig.docs, [0], 4, PERSISTED);
    await rig.bucket.compact();
    await assertHolds(rig.docs, COUNT, (index) => (index === 0 ? 4 : 3));
    await rig.bucket.close();
  });
}

test.run();

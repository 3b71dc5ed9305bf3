/** The end of a run: with every fault mended, the copies must come to hold the same, in sound files. */
import { crc32 } from 'node:zlib';
import type { Bucket } from '../../../engine/api/bucket.js';
import { checkStoreOptions } from '../../../engine/api/open.js';
import { DurabilityLevel, openStore } from '../../../engine/store/index.js';
import { sleep } from '../../../wal/io/clock.js';
import { checkCounts, readUndamaged } from '../bucket-checks.js';
import { checkFiles } from '../file-checks.js';
import { STORE_FOLDER } from '../machine/machine.js';
import { codeOf, during, Violation } from '../violation.js';
import type { Cluster } from './cluster.js';
import { EDITED_KEYS, LOCK_SECONDS, SHORT_EXPIRY_SECONDS_MAX } from './edits.js';
import { bucketOver } from './host.js';
import { SKEW_MS_MAX } from './process.js';
import { SetAsideLines } from './set-aside-lines.js';
import type { Traffic } from './traffic.js';

/** Longer than it takes to give a silent connection up, and make another. */
const CATCH_UP_MS_MAX: number = 40_000;

export async function checkConvergence(cluster: Cluster, traffic: Traffic): Promise<void> {
  const { leader, followers, hosts } = cluster;
  const active = leader.active!;
  const { bucket } = active;
  await traffic.finish();
  const setAside = new SetAsideLines();
  await caughtUp(cluster, bucket, setAside);
  // Copies go by their own clocks, so they agree only on what has expired by all of them.
  cluster.clock.jump(1000 * (SHORT_EXPIRY_SECONDS_MAX + 2) + 2 * SKEW_MS_MAX);
  const durable = { durabilityLevel: DurabilityLevel.PersistToMajority, timeout: CATCH_UP_MS_MAX };
  await bucket.defaultCollection().upsert('last', { id: 0 }, durable);
  await endLocksAndExpiries(cluster, bucket);
  await caughtUp(cluster, bucket, setAside);
  await traffic.audit(active);
  cluster.ledger.checkSetAside(cluster.options.purgeInterval === 0, (key, write) =>
    setAside.covers(key, write),
  );
  const { vbuckets } = bucket.stats({ vbuckets: true });
  if (vbuckets!.some(({ purgeSeqno }) => purgeSeqno > 0)) cluster.counts.purges++;

  const expected = await stateOf(bucket);
  const compare = async (copy: Bucket): Promise<void> => {
    for (const [name, found] of Object.entries(await stateOf(copy))) {
      const theirs = found.filter((item) => !expected[name]!.includes(item));
      const own = expected[name]!.filter((item) => !found.includes(item));
      if (theirs.length + own.length === 0) continue;
      throw new Violation('convergence', `its ${name} have [${theirs}], and the active's [${own}]`);
    }
  };
  for (const host of followers)
    await during(`in ${host}`, () => compare(bucketOver(host.node!.store!)));

  const { storeId } = followers[0]!.node!.store!.follower.version;
  for (const host of [leader, ...followers]) await cluster.stop(host);
  if (cluster.network.openCount > 0) throw new Violation('liveness', 'a connection is left open');
  for (const host of hosts) {
    await during(`in ${host}, reopened`, async () => {
      const { runtime } = cluster.boot(host);
      const options = { ...checkStoreOptions(cluster.options), replicaOf: storeId };
      const store = await openStore(runtime, STORE_FOLDER, options);
      await compare(bucketOver(store));
      // A miscount here would hide a later prepare from a promotion.
      if (store.prepares.openBytes !== 0)
        throw new Violation('index', 'a prepare is counted as open, and none is');
      await store.close();
      await checkFiles(runtime.disk, STORE_FOLDER, cluster.storageCounts);
    });
  }
}

/** Set-aside files are collected only while the active copy's health names some, as a user would. */
async function caughtUp(
  { clock, hosts }: Cluster,
  bucket: Bucket,
  setAside: SetAsideLines,
): Promise<void> {
  for (let waitedMs = 0, ms = 2; ; waitedMs += ms, ms = Math.min(1000, 2 * ms)) {
    if (codeOf(bucket.stats().health.error) === 'ROLLBACK')
      for (const { process } of hosts) await setAside.collect(process!.disk);
    const unrest = unrestOf(bucket);
    if (unrest === undefined && waitedMs > 0) return;
    if (unrest !== undefined && waitedMs > CATCH_UP_MS_MAX) throw unrest;
    await sleep(clock, ms);
  }
}

/** The violation that it will be if things stay as they are. */
function unrestOf(bucket: Bucket): Violation | undefined {
  const { health, replicas } = bucket.stats();
  if (health.state !== 'ok')
    return new Violation('liveness', `the active copy stays ${health.state}`, health.error);
  const behind = replicas.find(({ state, lagRecords }) => state !== 'live' || lagRecords > 0);
  if (behind === undefined) return undefined;
  const { address, state, lagRecords, error } = behind;
  const message = `${address} stays ${state}, ${lagRecords} records behind`;
  return new Violation('convergence', message, error);
}

/** A lock hides its document's CAS. Reading an expired document has its tombstone written. */
async function endLocksAndExpiries({ clock }: Cluster, bucket: Bucket): Promise<void> {
  await sleep(clock, 1000 * LOCK_SECONDS);
  for (const key of EDITED_KEYS) await bucket.defaultCollection().exists(key);
  await sleep(clock, 1);
  await bucket.persisted();
}

async function stateOf(bucket: Bucket): Promise<Record<string, string[]>> {
  const contents = await readUndamaged(bucket);
  checkCounts(bucket, contents);
  return {
    documents: [...contents.revisions].map(([key, { document, stamp }]) => {
      // A body may be too long to print.
      const body = crc32(document?.body ?? '');
      return [key, JSON.stringify({ ...document, body }), stamp?.cas, stamp?.seqno].join();
    }),
    vBuckets: contents.vbuckets.map(({ id, uuid, highSeqno }) => [id, uuid, highSeqno].join()),
    counts: bucket.stats().collections.map((counts) => JSON.stringify(counts)),
  };
}

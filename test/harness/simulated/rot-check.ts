import type { OpenOptions } from '../../../engine/api/open.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import type { Image } from '../machine/image.js';
import { Machine, type Tampering } from '../machine/machine.js';
import { rot } from '../machine/rot.js';
import { ABSENT, type Contents, isSameRevision, readRevision } from '../model/contents.js';
import { collectionOf, describeRevision } from '../model/documents.js';
import { checkListing, LISTERS } from '../model/listings.js';
import type { Random } from '../random.js';
import type { CrashReport } from '../report.js';
import type { RotTarget } from '../storage-counts.js';
import { during, Violation } from '../violation.js';
import { ALL_KEYS } from '../workload/dice.js';
import { checkIndexes } from '../model/indexes.js';
import { INDEXED_COLLECTIONS } from '../workload/index-operations.js';

/** Anything else can be made again, or has a second copy, so damage to it must cost no document. */
const ONLY_COPIES: readonly RotTarget[] = ['log', 'segment', 'values'];

/**
 * Damages a store in which nothing could pass for a torn tail: one that was closed, or was killed
 * with a witness for all of its log. Each key, a scan and an export must then give what the store
 * held or a CorruptionError.
 */
export async function checkRot(
  {
    options,
    report,
    tampering,
  }: { options: OpenOptions; report: CrashReport; tampering?: Tampering },
  store: { image: Image; contents: Contents },
  nowMs: number,
  random: Random,
): Promise<void> {
  const { revisions } = store.contents;
  const { image, target, damage } = rot(store.image, random);
  const machine = new Machine(image, nowMs, random.fork(), tampering, report.storage);
  const keys = [...new Set([...ALL_KEYS, ...revisions.keys()])].filter(
    (key) => key !== collectionOf(key) && revisions.has(collectionOf(key)),
  );
  const unlessLost = (error: unknown): undefined => {
    if (!(error instanceof CorruptionError && ONLY_COPIES.includes(target))) throw error;
    return undefined;
  };
  const check = async (): Promise<void> => {
    const bucket = await machine.open(options).catch(unlessLost);
    if (bucket !== undefined) {
      for (const key of keys) {
        const found = await readRevision(bucket, key).catch(unlessLost);
        const held = revisions.get(key) ?? ABSENT;
        if (found === undefined || isSameRevision(held, found, machine.clock.now())) continue;
        const message = `${key} held ${describeRevision(held)}, and gives ${describeRevision(found)} with no error`;
        throw new Violation('corruption', message);
      }
      for (const list of LISTERS) {
        const listing = await list(bucket).catch(unlessLost);
        if (listing !== undefined) checkListing(listing, revisions, machine.clock.now());
      }
      await checkIndexes(
        bucket,
        INDEXED_COLLECTIONS.filter((path) => revisions.has(`${path}/`)),
      ).catch(unlessLost);
      await bucket.close();
    }
    await machine.checkAtRest();
  };
  await during(damage, () => machine.run(check));
  report.damagedStores++;
  report.rot[target]++;
}

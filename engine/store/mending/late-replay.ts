/** Gives a mended record of the log the place in memory that the replay at `open` could not. */
import { hashKey } from '../../../format/key-hash.js';
import { changesKeys } from '../../../format/order/key-changes.js';
import { isProvisional, RecordKind } from '../../../format/record.js';
import { Trait } from '../../../format/seqno-index.js';
import { addToSummary, type Tallies } from '../../../format/summary.js';
import type { ExpiryBound } from '../keys/expiry-bound.js';
import type { LookupLoader } from '../keys/lookup-loader.js';
import type { VBucket } from '../keys/vbucket.js';
import type { KeyOrder } from '../order/key-order.js';
import type { Head, Listed } from './stored-revisions.js';

export interface LateReplayDeps {
  vbuckets: readonly VBucket[];
  tallies: Tallies;
  expiries: ExpiryBound;
  order: KeyOrder;
  loader: LookupLoader;
}

/** The vBucket has no key lookup, since none can be loaded past a record of unknown kind. */
export function replayLate(
  { vbuckets, tallies, expiries, order, loader }: LateReplayDeps,
  { vbucket, entry, tailIndex }: Listed,
  { header, key }: Head,
): void {
  const { tail, summary } = vbucket;
  tail.identify(tailIndex!, header, hashKey(loader.seed, header.collectionId, key, 0, key.length));
  if (!isProvisional(header.kind)) tail.show(tailIndex!);
  summary.totalBytes -= entry.length;
  addToSummary(summary, header);
  tallies.add(header);
  expiries.note(summary.earliestExpiry);
  if (changesKeys(header) && !changesAgain(vbucket, tailIndex!)) order.changed(header, key, 0);
  if (vbuckets.every((each) => each.tail.firstUnknown === -1)) order.doubt = undefined;
}

/** Whether a later record creates or removes the same document. The order of keys has heard of that one. */
function changesAgain(vbucket: VBucket, index: number): boolean {
  const { hash, offset } = vbucket.tailEntry(index);
  for (let later = index + 1; later < vbucket.tail.count; later++) {
    const each = vbucket.tailEntry(later);
    if (each.hash !== hash || isProvisional(each.kind)) continue;
    const isChange = (each.kind === RecordKind.Mutation) === ((each.traits & Trait.Replaces) === 0);
    if (isChange && vbucket.sameKey(offset, each.offset) !== false) return true;
  }
  return false;
}

/**
 * Range scans. A client scans each vBucket in turn and joins the results, while the store keeps one
 * ordered index across all that it has. So its first vBucket carries the whole scan, and the others
 * are empty: the range is walked once, not once for each vBucket, and its keys arrive in order.
 */
import { Datatype } from '../../../format/record.js';
import type { Xattrs } from '../../../format/value.js';
import { accessOf } from '../../api/collection.js';
import { DocumentWalk } from '../../scan/document-walk.js';
import type { Store } from '../../store/index.js';
import { isIdOfSample, noSuchScan, type OpenScan, SCAN_ID_BYTES } from '../open-scans.js';
import { type Request, uint32, writeUint64 } from '../protocol/frame.js';
import { scanRequestIn } from '../protocol/scan-request.js';
import { Refusal, Status, statusOf } from '../protocol/status.js';
import type { Answer, Session } from '../session.js';
import { branchEnd } from './copies.js';

const CARRIER: number = 0;
export const BATCH_BYTES_MAX: number = 1024 * 1024;

/** With these the SDK asks for the scan again. `NotFound` tells it that the vBucket is empty, and any other fails its whole scan. */
const RETRIED: readonly Status[] = [
  Status.NotMyVBucket,
  Status.Busy,
  Status.TemporaryFailure,
  Status.DurableWriteReCommitting,
];
/** With these the SDK passes over the rest of a sample, and reports nothing. */
const IGNORED_IN_SAMPLES: readonly Status[] = [Status.NotFound, Status.UnknownCollection];

export function createScan(request: Request, session: Session): Answer {
  try {
    return openScan(request, session);
  } catch (error) {
    if (RETRIED.includes(statusOf(error))) throw error;
    return session.scanBacklog.awaitEmpty().then(() => Promise.reject(error));
  }
}

function openScan(request: Request, session: Session): Buffer {
  const copy = session.service.backend.copyOf(request.vbucket, 'active');
  const { store } = copy;
  const vbucket = copy.vbucket(request.vbucket);
  const { collectionId, selection, idsOnly, withXattrs, token } = scanRequestIn(request.value);
  const { collection } = accessOf(copy.collection(collectionId));
  if (token !== undefined && token.seqno > (branchEnd(store, vbucket, token.uuid) ?? -1)) {
    throw new Refusal(Status.ScanHistoryDiffers, 'the store does not have the write of that token');
  }
  if (vbucket.id !== CARRIER) return session.reply(request, { status: Status.NotFound });

  copy.scanGate.enter();
  const known = store.catalog.resolve(collection);
  const walk = new DocumentWalk(store, known, { selection, idsOnly, reverse: false });
  // Before the first item, since the SDK can mistake a later failure for the scan's end.
  walk.checkNoRecommit();
  const id = session.scans.add({
    copy,
    walk,
    idsOnly,
    withXattrs,
    isSample: selection.sample !== undefined,
    sampledKeys: Math.min(selection.sample?.size ?? 0, store.tallies.of(known.id).documents),
    itemsSent: 0,
  });
  return session.reply(request, { value: id });
}

/** The extras are the scan's id, then the batch's limits as u32, 0 for none: items, ms and bytes. */
export async function continueScan(request: Request, session: Session): Promise<Buffer> {
  const { extras } = request;
  const { scans, scanBacklog } = session;
  const id = extras.toString('hex', 0, SCAN_ID_BYTES);
  const limits: BatchLimits = {
    items: extras.readUInt32BE(SCAN_ID_BYTES) || Infinity,
    endMs: performance.now() + (extras.readUInt32BE(SCAN_ID_BYTES + 4) || Infinity),
    bytes: Math.min(BATCH_BYTES_MAX, extras.readUInt32BE(SCAN_ID_BYTES + 8) || Infinity),
  };
  const items: Buffer[] = [];
  let scan: OpenScan | undefined;
  try {
    scan = scans.take(id);
    const { store, scanGate } = scan.copy;
    const hasMore = await scanGate.during(store.finishBeforeClose(fill(items, scan, limits)));
    scan.itemsSent += items.length;
    scanBacklog.noteSent(items.length, session.service.backend.map.nodes.length);
    if (hasMore) scans.putBack(id);
    else scans.remove(id);
    return session.reply(request, {
      status: hasMore ? Status.ScanMore : Status.ScanComplete,
      extras: uint32(scan.idsOnly ? 0 : 1),
      value: Buffer.concat(items),
    });
  } catch (error) {
    if (scan !== undefined) scans.remove(id);
    items.length = 0;
    request.giveBackMemory?.();
    await scanBacklog.awaitEmpty(scan?.itemsSent);
    const isIgnored = isIdOfSample(extras) && IGNORED_IN_SAMPLES.includes(statusOf(error));
    throw isIgnored ? new Refusal(Status.Invalid, (error as Error).message) : error;
  }
}

export function cancelScan(request: Request, session: Session): Buffer {
  if (!session.scans.remove(request.extras.toString('hex'))) throw noSuchScan();
  return session.reply(request);
}

interface BatchLimits {
  items: number;
  endMs: number;
  bytes: number;
}

/** Adds at least one item, if there is one. Returns false if the scan has ended. */
async function fill(
  items: Buffer[],
  { copy: { store }, walk, idsOnly, withXattrs }: OpenScan,
  limits: BatchLimits,
): Promise<boolean> {
  for (let bytes = 0; ;) {
    const found = walk.advance();
    if (found === false) return false;
    if (found !== true) {
      await found;
      continue;
    }
    const pending = idsOnly
      ? Buffer.concat(sized(Buffer.from(walk.key)))
      : documentItem(store, walk, withXattrs);
    const item = pending instanceof Promise ? await pending : pending;
    bytes += item.length;
    const isFull = items.push(item) >= limits.items || bytes >= limits.bytes;
    if (isFull || (limits.endMs < Infinity && performance.now() >= limits.endMs)) return true;
  }
}

/** Flags u32, expiry u32, seqno u64, CAS u64, datatype u8, then the key and the value. */
function documentItem(
  store: Store,
  { key, found }: DocumentWalk,
  withXattrs: boolean,
): Buffer | Promise<Buffer> {
  return store.view.fetch(found, (record, cas) => {
    const head = Buffer.allocUnsafe(25);
    head.writeUInt32BE(record.flags, 0);
    head.writeUInt32BE(record.expiry, 4);
    writeUint64(head, record.seqno, 8);
    head.writeBigUInt64BE(BigInt(cas), 16);
    const datatype = record.datatype & (Datatype.Json | (withXattrs ? Datatype.Xattr : 0));
    head[24] = datatype;
    const value = datatype & Datatype.Xattr ? afterXattrs(record.xattrs, record.body) : record.body;
    return Buffer.concat([head, ...sized(Buffer.from(key)), ...sized(value)]);
  });
}

/** The length u32 of all the xattrs, then for each its length u32, name, 0, text and 0, then the body. */
function afterXattrs(xattrs: Xattrs, body: Buffer): Buffer {
  const pairs = Buffer.concat(
    [...xattrs].flatMap(([name, text]) => {
      const pair = Buffer.concat([Buffer.from(`${name}\0`), text, Buffer.of(0)]);
      return [uint32(pair.length), pair];
    }),
  );
  return Buffer.concat([uint32(pairs.length), pairs, body]);
}

/** The bytes after their length in LEB128. */
function sized(bytes: Buffer): Buffer[] {
  const digits: number[] = [];
  let rest = bytes.length;
  for (; rest >= 0x80; rest >>>= 7) digits.push((rest & 0x7f) | 0x80);
  return [Buffer.from([...digits, rest]), bytes];
}

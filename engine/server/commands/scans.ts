/**
 * Range scans. A client scans each vBucket in turn and joins the results, while the store keeps one
 * ordered index across all that it has. So its first vBucket carries the whole scan, and the others
 * are empty: the range is walked once, not once for each vBucket, and its keys arrive in order.
 */
import { setTimeout } from 'node:timers/promises';
import { Datatype } from '../../../format/record.js';
import { accessOf } from '../../api/collection.js';
import { DocumentWalk } from '../../scan/document-walk.js';
import type { Store } from '../../store/index.js';
import { noSuchScan, type OpenScan, SCAN_ID_BYTES } from '../open-scans.js';
import { type Request, uint32, writeUint64 } from '../protocol/frame.js';
import { scanRequestIn } from '../protocol/scan-request.js';
import { Refusal, Status } from '../protocol/status.js';
import type { Session } from '../session.js';
import { branchEnd } from './copies.js';

const CARRIER: number = 0;
const FAILURE_DELAY_MS_MIN: number = 500;
const FAILURE_DELAY_MS_PER_ITEM: number = 0.1;
/** Below the SDK's timeout for a batch. */
const FAILURE_DELAY_MS_MAX: number = 60_000;
const BATCH_BYTES_MAX: number = 1024 * 1024;

export function createScan(request: Request, session: Session): Buffer {
  const copy = session.service.backend.copyOf(request.vbucket, 'active');
  const { store } = copy;
  const vbucket = copy.vbucket(request.vbucket);
  const { collectionId, selection, idsOnly, token } = scanRequestIn(request.value);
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
    sampledKeys: Math.min(selection.sample?.size ?? 0, store.tallies.of(known.id).documents),
    itemsSent: 0,
  });
  return session.reply(request, { value: id });
}

/** The extras are the scan's id, then the batch's limits as u32, 0 for none: items, ms and bytes. */
export async function continueScan(request: Request, session: Session): Promise<Buffer> {
  const { extras } = request;
  const { scans } = session;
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
    if (hasMore) scans.putBack(id);
    else scans.remove(id);
    return session.reply(request, {
      status: hasMore ? Status.ScanMore : Status.ScanComplete,
      extras: uint32(scan.idsOnly ? 0 : 1),
      value: Buffer.concat(items),
    });
  } catch (error) {
    if (scan !== undefined) scans.remove(id);
    await awaitClient(scan);
    throw error;
  }
}

/**
 * The SDK fetches batches ahead of its caller. If one fails while it still has items to pass on, it
 * drops them and reports the scan as complete. So a failure waits until it should have none left.
 */
function awaitClient(scan: OpenScan | undefined): Promise<void> {
  const ms = FAILURE_DELAY_MS_MIN + FAILURE_DELAY_MS_PER_ITEM * (scan?.itemsSent ?? 0);
  return setTimeout(Math.min(FAILURE_DELAY_MS_MAX, ms), undefined, { ref: false });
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
  { copy: { store }, walk, idsOnly }: OpenScan,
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
      : documentItem(store, walk);
    const item = pending instanceof Promise ? await pending : pending;
    bytes += item.length;
    const isFull = items.push(item) >= limits.items || bytes >= limits.bytes;
    if (isFull || (limits.endMs < Infinity && performance.now() >= limits.endMs)) return true;
  }
}

/** Flags u32, expiry u32, seqno u64, CAS u64, datatype u8, then the key and the body. */
function documentItem(store: Store, { key, found }: DocumentWalk): Buffer | Promise<Buffer> {
  return store.view.fetch(found, (record, cas) => {
    const head = Buffer.allocUnsafe(25);
    head.writeUInt32BE(record.flags, 0);
    head.writeUInt32BE(record.expiry, 4);
    writeUint64(head, record.seqno, 8);
    head.writeBigUInt64BE(BigInt(cas), 16);
    head[24] = record.datatype & Datatype.Json;
    return Buffer.concat([head, ...sized(Buffer.from(key)), ...sized(record.body)]);
  });
}

/** The bytes after their length in LEB128. */
function sized(bytes: Buffer): Buffer[] {
  const digits: number[] = [];
  let rest = bytes.length;
  for (; rest >= 0x80; rest >>>= 7) digits.push((rest & 0x7f) | 0x80);
  return [Buffer.from([...digits, rest]), bytes];
}

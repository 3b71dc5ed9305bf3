/** The most memory that a read can take: the stored value, and the reply that is made from it. */
import { VALUE_BYTES_MAX } from '../../../format/limits.js';
import { Coding, Datatype } from '../../../format/record.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import type { FoundRecord, Later } from '../../store/index.js';
import { BATCH_BYTES_MAX } from '../commands/scans.js';
import type { Command } from '../dispatch.js';
import { SCAN_ID_BYTES } from '../open-scans.js';
import type { Request } from '../protocol/frame.js';
import type { Session } from '../session.js';

export const READ_BYTES_MAX: number = 2 * VALUE_BYTES_MAX;
/** A record's head has only its stored length. Snappy cannot shrink a value by as much as this. */
const INFLATION_MAX: number = 32;
/** Each path of a lookup takes at least this much of the request, and may ask for the whole document. */
const PATH_BYTES_MIN: number = 4;
const PATHS_MAX: number = 16;

/** Looks at the head of the document's record, and leaves a large value unread. It never fails. */
export function readBytesOf(request: Request, command: Command, session: Session): Later<number> {
  if (command.isOfScan) return batchBytesOf(request, session);
  const change = session.service.backend.changeUnderWay(request.vbucket);
  return change === undefined
    ? weigh(request, session)
    : change.then(() => weigh(request, session));
}

/** Nothing tells which documents a batch will meet. */
function batchBytesOf({ extras }: Request, { scans }: Session): number {
  const scan = scans.peek(extras.toString('hex', 0, SCAN_ID_BYTES));
  if (scan === undefined) return 0;
  return scan.idsOnly ? BATCH_BYTES_MAX : READ_BYTES_MAX;
}

function weigh(request: Request, session: Session): Later<number> {
  const paths = Math.min(PATHS_MAX, Math.ceil(request.value.length / PATH_BYTES_MIN) || 1);
  const bytesOf = (found: FoundRecord | undefined): number => {
    if (found === undefined) return 0;
    const isPacked = found.coding !== Coding.Plain || (found.datatype & Datatype.Snappy) !== 0;
    const bytes = found.valueLength * (isPacked ? INFLATION_MAX : 1);
    return found.valueLength + Math.min(VALUE_BYTES_MAX, bytes * paths);
  };
  try {
    const { copy, access, key } = session.addressee(request, 'any');
    const { store } = copy;
    store.checkOpen();
    const name = Buffer.from(key);
    // A tombstone counts too, since a lookup can read its xattrs.
    const found = store.view.current(
      store.view.resolve(access.collection).id,
      name,
      0,
      name.length,
    );
    if (!(found instanceof Promise)) return bytesOf(found);
    return store.finishBeforeClose(found).then(bytesOf, bytesAfter);
  } catch (error) {
    return bytesAfter(error);
  }
}

/** The read will fail in the same way, except that a damaged record may come from another copy. */
function bytesAfter(error: unknown): number {
  return error instanceof CorruptionError ? READ_BYTES_MAX : 0;
}

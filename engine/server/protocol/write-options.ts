/** What a request says of how to write, as the options of the embedded API. */
import type { UpsertOptions } from '../../api/options.js';
import { DurabilityLevel, DURABLE_SHARE } from '../../store/index.js';
import { HEADER_BYTES, type Request } from './frame.js';
import { Refusal, Status } from './status.js';

const RELATIVE_EXPIRY_MAX: number = 30 * 86_400;

// A frame extra starts with its id in the high half of a byte, and its length in the low half.
const DURABILITY: number = 0x11;
const DURABILITY_WITH_TIMEOUT: number = 0x13;
const PRESERVE_EXPIRY: number = 0x50;

export function writeOptionsOf(
  request: Request,
  copy: { failsOver: boolean },
  expiry: number = 0,
): UpsertOptions {
  const options: UpsertOptions = {
    cas: request.cas,
    expiry: expiryOf(expiry),
    // The SDK retries a busy key itself. Queued here, a write could land long after its caller gave up.
    waitIfBusy: false,
  };
  const { bytes, extrasAt: end } = request;
  for (let at = request.at + HEADER_BYTES; at < end;) {
    const kind = bytes[at]!;
    const next = at + 1 + (kind & 0xf);
    if (next > end) throw new Refusal(Status.Invalid, 'a frame extra is cut short');
    if (kind === PRESERVE_EXPIRY) options.preserveExpiry = true;
    else if (kind === DURABILITY || kind === DURABILITY_WITH_TIMEOUT) {
      options.durabilityLevel = levelOf(bytes[at + 1]!, copy.failsOver);
      // The SDK has already taken the share of its timeout that the store is about to take.
      if (kind !== DURABILITY) options.timeout = bytes.readUInt16BE(at + 2) / DURABLE_SHARE;
    } else {
      throw new Refusal(Status.NotSupported, `frame extra 0x${kind.toString(16)} is not supported`);
    }
    at = next;
  }
  return options;
}

/** After a power cut a replica may be promoted before the active copy is back, so it must sync too. */
function levelOf(asked: DurabilityLevel, failsOver: boolean): DurabilityLevel {
  return failsOver && asked === DurabilityLevel.MajorityAndPersistOnMaster
    ? DurabilityLevel.PersistToMajority
    : asked;
}

/** Up to 30 days is a duration, and more is a Unix time. */
export function expiryOf(seconds: number): number | Date {
  return seconds <= RELATIVE_EXPIRY_MAX ? seconds : new Date(1000 * seconds);
}

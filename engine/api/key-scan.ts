/** The arguments of `collection.scan()`. */
import { InvalidArgumentError } from '../../format/errors.js';
import type { Selection } from '../scan/document-walk.js';
import { checkBoolean, checkInteger, checkMilliseconds, invalid } from './arguments.js';
import type { Listing } from './paged-scan.js';
import type { Route } from './route.js';
import { checkDocumentOptions } from './document-options.js';
import { narrowed } from './index-range.js';
import { CALL_OPTION_NAMES, type OptionsCheck, optionsCheck } from './option-names.js';
import type { CallOptions } from './options.js';
import { listingOf } from './scan.js';
import { MutationState, PrefixScan, type ScanType, selectionOf, termOf } from './scan-types.js';
import type { Transcoder } from './transcoders.js';

export interface ScanOptions extends CallOptions {
  /** Gives only `id`, and reads no document. */
  idsOnly?: boolean;
  /** The most results to give, from 1. */
  limit?: number;
  /** Goes from the last key to the first. A range's `start` is still its lower end. */
  reverse?: boolean;
  /** Ends the scan, which then throws the signal's reason. */
  signal?: AbortSignal;
  transcoder?: Transcoder;
  /** Always met. */
  consistentWith?: MutationState;
  /** Accepted for the SDK's sake, and ignored. */
  batchByteLimit?: number;
  /** Accepted for the SDK's sake, and ignored. */
  batchItemLimit?: number;
  /** Accepted for the SDK's sake, and ignored. */
  concurrency?: number;
}

/** A scan's selection and its options in one plain object. */
export interface KeyScanOptions extends Pick<
  ScanOptions,
  'idsOnly' | 'limit' | 'reverse' | 'signal' | 'transcoder'
> {
  /** Only the keys that start with this. */
  prefix?: string;
  /** Starts with the key that would follow this one. In reverse, that is a lower one. */
  after?: string;
}

const checkKeyScanOptions: OptionsCheck = optionsCheck('scan', {
  prefix: true,
  after: true,
  idsOnly: true,
  limit: true,
  reverse: true,
  signal: true,
  transcoder: true,
  ...CALL_OPTION_NAMES,
});

/** @internal */
export function keyListing(
  { runtime }: Route,
  type: ScanType | KeyScanOptions | undefined,
  typeOptions: ScanOptions | undefined,
): Listing {
  const isPlain =
    type === undefined ||
    (type !== null && [Object.prototype, null].includes(Object.getPrototypeOf(type)));
  if (isPlain && type !== undefined && typeOptions !== undefined)
    throw new InvalidArgumentError(
      'a scan by a plain object takes its options in that same object',
    );
  const options = isPlain
    ? checkKeyScanOptions((type ?? typeOptions) as KeyScanOptions)
    : checkSdkOptions(typeOptions);
  const reverse = checkBoolean('reverse', options.reverse, false);
  const selection = isPlain
    ? plainSelection(options, reverse)
    : selectionOf(type as ScanType, () => runtime.randomBytes(4).readUInt32LE());
  return listingOf(options, { range: selection.range, sample: selection.sample, reverse });
}

function plainSelection({ prefix = '', after }: KeyScanOptions, reverse: boolean): Selection {
  const { range } = selectionOf(new PrefixScan(prefix), () => 0);
  return { range: after === undefined ? range : narrowed(range, termOf('after', after), reverse) };
}

function checkSdkOptions(given: ScanOptions | undefined): ScanOptions {
  const options = checkDocumentOptions(given);
  const {
    concurrency = 1,
    batchByteLimit = 0,
    batchItemLimit = 0,
    consistentWith,
    timeout = 0,
  } = options;
  const { MAX_SAFE_INTEGER } = Number;
  checkMilliseconds('timeout', timeout);
  checkInteger('concurrency', concurrency, 1, MAX_SAFE_INTEGER);
  checkInteger('batchByteLimit', batchByteLimit, 0, MAX_SAFE_INTEGER);
  checkInteger('batchItemLimit', batchItemLimit, 0, MAX_SAFE_INTEGER);
  if (consistentWith === undefined || consistentWith instanceof MutationState) return options;
  throw invalid('consistentWith', 'a MutationState', consistentWith);
}

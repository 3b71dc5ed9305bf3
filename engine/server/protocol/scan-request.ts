/** The JSON that asks for a scan. */
import { KEY_BYTES_MAX } from '../../../format/limits.js';
import { checkBoolean, invalid } from '../../api/arguments.js';
import { SamplingScan, selectionOf } from '../../api/scan-types.js';
import type { Selection } from '../../scan/document-walk.js';
import type { Bound } from '../../store/index.js';
import { Refusal, Status } from './status.js';

const REQUEST_BYTES_MAX: number = 64 * 1024;

export interface ScanRequest {
  collectionId: number;
  selection: Selection;
  idsOnly: boolean;
  withXattrs: boolean;
  /** A write that the scan must see. */
  token: { uuid: number; seqno: number } | undefined;
}

/** What a client should send. None of it is trusted. */
interface Sent {
  collection?: string;
  key_only?: boolean;
  include_xattrs?: boolean;
  range?: Record<string, unknown>;
  sampling?: { samples: number; seed?: number };
  snapshot_requirements?: { vb_uuid: string; seqno: number };
}

export function scanRequestIn(bytes: Buffer): ScanRequest {
  const sent = parse(bytes);
  const { collection = '0', snapshot_requirements: token } = sent;
  if (typeof collection !== 'string' || !/^[\da-f]{1,8}$/i.test(collection)) {
    throw invalid('collection', 'an id in hexadecimal', collection);
  }
  if (token && (typeof token.vb_uuid !== 'string' || typeof token.seqno !== 'number')) {
    throw invalid('snapshot_requirements', 'a vb_uuid and a seqno', token);
  }
  const idsOnly = checkBoolean('key_only', sent.key_only, false);
  const withXattrs = checkBoolean('include_xattrs', sent.include_xattrs, false);
  if (idsOnly && withXattrs) {
    throw new Refusal(Status.Invalid, 'a scan of keys alone cannot include xattrs');
  }
  return {
    collectionId: Number.parseInt(collection, 16),
    selection: selectionIn(sent),
    idsOnly,
    withXattrs,
    token: token ? { uuid: Number(token.vb_uuid), seqno: token.seqno } : undefined,
  };
}

function parse(bytes: Buffer): Sent {
  if (bytes.length > REQUEST_BYTES_MAX) throw new Refusal(Status.Invalid, 'the terms are too long');
  try {
    return JSON.parse(bytes.toString()) ?? {};
  } catch {
    throw new Refusal(Status.Invalid, 'a scan is asked for in JSON');
  }
}

function selectionIn({ range, sampling }: Sent): Selection {
  if (range) return { range: { lower: boundIn(range, 'start'), upper: boundIn(range, 'end') } };
  if (!sampling) throw new Refusal(Status.Invalid, 'a scan needs a range or a sampling');
  const { samples, seed = 0 } = sampling;
  if (typeof seed !== 'number') throw invalid('the seed', 'a number', seed);
  // The SDK's own seeds have 64 bits.
  return selectionOf(new SamplingScan(samples), () => seed % 2 ** 53);
}

/** A term is any bytes. Those past the length of the longest key change no comparison. */
function boundIn(range: Record<string, unknown>, name: 'start' | 'end'): Bound {
  const isExclusive = range[name] === undefined;
  const text = range[isExclusive ? `excl_${name}` : name];
  if (typeof text !== 'string') throw invalid(`the range's ${name}`, 'base64 text', text);
  const term = Buffer.from(text, 'base64').subarray(0, KEY_BYTES_MAX + 1);
  return { key: term, isExclusive };
}

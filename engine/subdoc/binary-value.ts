/** An xattr is JSON, so bytes in one are kept as Couchbase keeps them: in base64, in a marked string. */
import { mismatch } from './locate.js';
import type { Path } from './path.js';

const OPENING: string = '"cb-content-base64-encoded:';

export function binaryValue(bytes: Buffer): Buffer {
  return Buffer.from(`${OPENING}${bytes.toString('base64')}"`, 'latin1');
}

/** `value` is the JSON text at `path`. */
export function bytesIn(value: Buffer, path: Path): Buffer {
  if (value.toString('latin1', 0, OPENING.length) !== OPENING) {
    throw mismatch(path, 'a binary value', value[0]);
  }
  return Buffer.from(value.toString('latin1', OPENING.length, value.length - 1), 'base64');
}

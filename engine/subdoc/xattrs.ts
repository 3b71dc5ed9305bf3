/**
 * An xattr's path starts with its key. So that it reads and edits as a body's does, the xattr is put
 * in an object of its own, under that key, and taken out again afterwards.
 */
import { InvalidArgumentError } from '../../format/errors.js';
import { XATTR_KEY_BYTES_MAX } from './limits.js';
import { locate, valueAt } from './locate.js';
import { pathTo, showPath } from './path.js';
import { join } from './splice.js';

/** A letter, a digit, a space or anything past ASCII. "_" and "$" need something after them. */
const KEY_START: RegExp = /^(?:[ 0-9A-Za-z\u0080-\uffff]|[_$].)/s;

/** Whether a document may hold an xattr under this key. Those with "$" are virtual. */
export function isStorableXattrKey(key: string): boolean {
  return (
    KEY_START.test(key) && !key.startsWith('$') && Buffer.byteLength(key) <= XATTR_KEY_BYTES_MAX
  );
}

/** `key` is the first component of `pathText`. */
export function checkXattrKey(pathText: string, key: string): void {
  if (!KEY_START.test(pathText) || !KEY_START.test(key)) {
    throw new InvalidArgumentError(
      `${showPath(pathText)} must start with an xattr key: a name that starts with no punctuation, or "_" and a name`,
    );
  }
  if (Buffer.byteLength(key) > XATTR_KEY_BYTES_MAX) {
    throw new InvalidArgumentError(
      `an xattr key may have at most ${XATTR_KEY_BYTES_MAX} bytes, and that of ${showPath(pathText)} has ${Buffer.byteLength(key)}`,
    );
  }
}

export function wrapXattr(key: string, value: Buffer | undefined): Buffer {
  return value === undefined ? join('{}') : join(`{${JSON.stringify(key)}:`, value, '}');
}

export function unwrapXattr(key: string, wrapped: Buffer): Buffer | undefined {
  const place = locate(wrapped, pathTo(key));
  return place.isFound ? valueAt(wrapped, place) : undefined;
}

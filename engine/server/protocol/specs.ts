/**
 * The specs of a sub-document request, which lie end to end in its value:
 *
 *     lookup     op u8, flags u8, path length u16, path
 *     mutation   op u8, flags u8, path length u16, value length u32, path, value
 */
import { SPECS_MAX } from '../../subdoc/limits.js';
import type { LookupSpec } from '../../subdoc/lookup.js';
import type { MutationOp, MutationSpec } from '../../subdoc/mutation-plan.js';
import { textOf } from './frame.js';
import { Refusal, Status } from './status.js';

const CREATE_PATH: number = 0x01;
const XATTR: number = 0x04;
const EXPAND_MACRO: number = 0x10;
const BINARY: number = 0x20;
/** The ops below this one are those of whole documents, and go with the empty path. */
const FIRST_PATH_OP: number = 0xc5;

const LOOKUP_OPS: ReadonlyMap<number, LookupSpec['op']> = new Map([
  [0x00, 'get'],
  [0xc5, 'get'],
  [0xc6, 'exists'],
  [0xd2, 'count'],
]);

const MUTATION_OPS: ReadonlyMap<number, MutationOp> = new Map([
  [0x01, 'upsert'],
  [0x04, 'remove'],
  [0xc7, 'insert'],
  [0xc8, 'upsert'],
  [0xc9, 'remove'],
  [0xca, 'replace'],
  [0xcb, 'arrayAppend'],
  [0xcc, 'arrayPrepend'],
  [0xcd, 'arrayInsert'],
  [0xce, 'arrayAddUnique'],
  [0xcf, 'counter'],
  [0xd3, 'copyToBody'],
]);

export function lookupSpecsIn(bytes: Buffer): LookupSpec[] {
  return specsIn(bytes, LOOKUP_OPS, false);
}

export function mutationSpecsIn(bytes: Buffer): MutationSpec[] {
  return specsIn(bytes, MUTATION_OPS, true);
}

/** Status u16, length u32, value. */
export function encodeSpecResult(status: Status, value: Buffer): Buffer[] {
  const head = Buffer.allocUnsafe(6);
  head.writeUInt32BE(value.length, head.writeUInt16BE(status));
  return [head, value];
}

type Decoded<Op> = Omit<MutationSpec, 'op'> & { op: Op };

function specsIn<Op>(
  bytes: Buffer,
  ops: ReadonlyMap<number, Op>,
  hasValues: boolean,
): Decoded<Op>[] {
  const specs: Decoded<Op>[] = [];
  for (let at = 0; at < bytes.length;) {
    if (specs.length === SPECS_MAX) throw invalid(`a call takes at most ${SPECS_MAX} specs`);
    const pathAt = at + (hasValues ? 8 : 4);
    if (pathAt > bytes.length) throw invalid('a spec is cut short');
    const valueAt = pathAt + bytes.readUInt16BE(at + 2);
    const end = valueAt + (hasValues ? bytes.readUInt32BE(at + 4) : 0);
    if (end > bytes.length) throw invalid('a spec is cut short');
    const [code, flags] = [bytes[at]!, bytes[at + 1]!];
    const op = ops.get(code);
    if (op === undefined || (flags & ~(CREATE_PATH | XATTR | EXPAND_MACRO | BINARY)) !== 0) {
      const shown = `op 0x${code.toString(16)} with flags 0x${flags.toString(16)}`;
      throw new Refusal(Status.NotSupported, `${shown} is not supported here`);
    }
    if (code < FIRST_PATH_OP && valueAt > pathAt) throw invalid('an op on the body takes no path');
    specs.push({
      op,
      path: textOf('a path', bytes, pathAt, valueAt),
      xattr: (flags & XATTR) !== 0,
      value: bytes.subarray(valueAt, end),
      createPath: (flags & CREATE_PATH) !== 0,
      isBinary: (flags & BINARY) !== 0,
      expandMacro: (flags & EXPAND_MACRO) !== 0,
    });
    at = end;
  }
  return specs;
}

function invalid(reason: string): Refusal {
  return new Refusal(Status.Invalid, reason);
}

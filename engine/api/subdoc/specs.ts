/** The SDK's builders. A spec never changes, so one may serve any number of calls. */
import type { LookupSpec } from '../../subdoc/lookup.js';
import type { MutationOp, MutationSpec } from '../../subdoc/mutation-plan.js';
import { checkSpecCount } from '../../subdoc/spec.js';
import { checkBoolean, invalid } from '../arguments.js';
import { toJson } from '../json-encoding.js';
import { type NamesOf, type OptionsCheck, optionsCheck } from '../option-names.js';
import { LookupInMacro, MutateInMacro } from './macros.js';

interface PathOptions {
  /** The path leads into the xattrs and not the body. */
  xattr?: boolean;
}

interface CreateOptions extends PathOptions {
  /** Make the objects that are missing on the way, and the array for an array operation. */
  createPath?: boolean;
}

interface ArrayOptions extends CreateOptions {
  /** The value is an array, and each of its elements is added. */
  multi?: boolean;
}

const checkSpecOptions: OptionsCheck = optionsCheck('a spec', {
  xattr: true,
  createPath: true,
  multi: true,
} satisfies NamesOf<ArrayOptions>);

type Delta = number | bigint | string;

/** One read of a `lookupIn`. If an object has a name twice, a path leads to the first, unlike `JSON.parse`. */
export class LookupInSpec {
  /** @deprecated Use `LookupInMacro.Expiry`. */
  static readonly Expiry: LookupInMacro = LookupInMacro.Expiry;

  readonly #plain: LookupSpec;

  private constructor(op: LookupSpec['op'], path: string | LookupInMacro, options?: PathOptions) {
    const xattr = checkBoolean('xattr', checkSpecOptions(options).xattr, false);
    this.#plain =
      path instanceof LookupInMacro
        ? { op, path: `${path}`, xattr: true }
        : { op, path: checkPath(path), xattr };
  }

  /** @internal */
  get plain(): LookupSpec {
    return this.#plain;
  }

  /** The empty path gives the whole body, as a Buffer if it is not JSON. */
  static get(path: string | LookupInMacro, options?: PathOptions): LookupInSpec {
    return new LookupInSpec('get', path, options);
  }

  static exists(path: string | LookupInMacro, options?: PathOptions): LookupInSpec {
    return new LookupInSpec('exists', path, options);
  }

  /** The number of an object's members or an array's elements. */
  static count(path: string | LookupInMacro, options?: PathOptions): LookupInSpec {
    return new LookupInSpec('count', path, options);
  }
}

/** One change of a `mutateIn`. Its value is turned into JSON when the spec is built. */
export class MutateInSpec {
  /** @deprecated Use `MutateInMacro.Cas`. */
  static readonly CasPlaceholder: MutateInMacro = MutateInMacro.Cas;

  readonly #plain: MutationSpec;

  private constructor(op: MutationOp, path: string, value: unknown, options?: ArrayOptions) {
    const given = checkSpecOptions(options);
    const expandMacro = value instanceof MutateInMacro;
    const multi = checkBoolean('multi', given.multi, false);
    this.#plain = {
      op,
      path: checkPath(path),
      value: Buffer.from(textOf(op, value, multi)),
      xattr: checkBoolean('xattr', given.xattr, false) || expandMacro,
      createPath: checkBoolean('createPath', given.createPath, false),
      expandMacro,
    };
  }

  /** @internal */
  get plain(): MutationSpec {
    return this.#plain;
  }

  /** Adds a member, which must not exist. */
  static insert(path: string, value: unknown, options?: CreateOptions): MutateInSpec {
    return new MutateInSpec('insert', path, value, options);
  }

  /** Adds a member or overwrites it. The empty path sets the whole body. */
  static upsert(path: string, value: unknown, options?: CreateOptions): MutateInSpec {
    return new MutateInSpec('upsert', path, value, options);
  }

  /** Overwrites a member or an element, which must exist. The empty path sets the whole body. */
  static replace(path: string, value: unknown, options?: PathOptions): MutateInSpec {
    return new MutateInSpec('replace', path, value, options);
  }

  /** Removes a member or an element, which must exist. The empty path removes the document. */
  static remove(path: string, options?: PathOptions): MutateInSpec {
    return new MutateInSpec('remove', path, undefined, options);
  }

  static arrayAppend(path: string, value: unknown, options?: ArrayOptions): MutateInSpec {
    return new MutateInSpec('arrayAppend', path, value, options);
  }

  static arrayPrepend(path: string, value: unknown, options?: ArrayOptions): MutateInSpec {
    return new MutateInSpec('arrayPrepend', path, value, options);
  }

  /** The path ends in the index that the value is to have. */
  static arrayInsert(path: string, value: unknown, options?: ArrayOptions): MutateInSpec {
    return new MutateInSpec('arrayInsert', path, value, options);
  }

  /** Appends one primitive, unless an element has the same JSON text. */
  static arrayAddUnique(path: string, value: unknown, options?: ArrayOptions): MutateInSpec {
    return new MutateInSpec('arrayAddUnique', path, value, options);
  }

  /** Adds to a signed 64-bit integer. A missing member starts from 0. */
  static increment(path: string, delta: Delta, options?: CreateOptions): MutateInSpec {
    return new MutateInSpec('counter', path, signed(delta, 1n), options);
  }

  static decrement(path: string, delta: Delta, options?: CreateOptions): MutateInSpec {
    return new MutateInSpec('counter', path, signed(delta, -1n), options);
  }
}

/** The plain specs in what a caller passed, which must be an array of `Builder`'s making. */
export function plainSpecs<Plain>(
  specs: readonly { plain: Plain }[],
  Builder: typeof LookupInSpec | typeof MutateInSpec,
): Plain[] {
  if (!Array.isArray(specs)) throw invalid('specs', `an array of ${Builder.name}`, specs);
  checkSpecCount(specs.length);
  return Array.from(specs, (spec: unknown) => {
    if (spec instanceof Builder) return spec.plain as Plain;
    throw invalid('a spec', `made by ${Builder.name}`, spec);
  });
}

function checkPath(path: string): string {
  if (typeof path !== 'string') throw invalid('a path', 'a string', path);
  return path;
}

/** What is no integer stays as it is, for the call to refuse. */
function signed(delta: Delta, sign: bigint): unknown {
  const isInteger =
    typeof delta === 'string'
      ? /^-?\d{1,20}$/.test(delta)
      : typeof delta === 'bigint' || Number.isInteger(delta);
  return isInteger ? sign * BigInt(delta) : delta;
}

function textOf(op: MutationOp, value: unknown, multi: boolean): string {
  if (value instanceof MutateInMacro) return JSON.stringify(`${value}`);
  if (op === 'counter') return typeof value === 'bigint' ? `${value}` : 'NaN';
  if (value === undefined) return '';
  if (!multi || !op.startsWith('array')) return toJson(value);
  if (!Array.isArray(value)) throw invalid('the value for multi', 'an array', value);
  return toJson([...value]).slice(1, -1);
}

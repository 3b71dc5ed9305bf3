import { InvalidArgumentError } from '../../../format/errors.js';
import { CAS_MACRO, CRC32C_MACRO, SEQNO_MACRO } from '../../subdoc/metadata.js';

/** A path into `$document`, the virtual xattr that holds a document's metadata. */
export class LookupInMacro {
  static readonly Document: LookupInMacro = new LookupInMacro('$document');
  /** For a tombstone, when the document ended. */
  static readonly Expiry: LookupInMacro = new LookupInMacro('$document.exptime');
  static readonly Cas: LookupInMacro = new LookupInMacro('$document.CAS');
  static readonly SeqNo: LookupInMacro = new LookupInMacro('$document.seqno');
  static readonly LastModified: LookupInMacro = new LookupInMacro('$document.last_modified');
  static readonly IsDeleted: LookupInMacro = new LookupInMacro('$document.deleted');
  static readonly ValueSizeBytes: LookupInMacro = new LookupInMacro('$document.value_bytes');
  static readonly RevId: LookupInMacro = new LookupInMacro('$document.revid');

  readonly #path: string;

  constructor(path: string) {
    this.#path = path;
  }

  toString(): string {
    return this.#path;
  }

  /** @internal Mistaken for the MutateInMacro of the same name, it would be stored as `{}`. */
  toJSON(): never {
    throw new InvalidArgumentError(`${this.#path} is a LookupInMacro, which cannot be stored`);
  }
}

/** A value that the mutation itself supplies. It is stored in an xattr, as a string of hex. */
export class MutateInMacro {
  /** The new CAS, with its bytes reversed as in Couchbase. */
  static readonly Cas: MutateInMacro = new MutateInMacro(CAS_MACRO);
  static readonly SeqNo: MutateInMacro = new MutateInMacro(SEQNO_MACRO);
  /** The CRC-32C of the new body. */
  static readonly ValueCrc32c: MutateInMacro = new MutateInMacro(CRC32C_MACRO);

  readonly #name: string;

  constructor(name: string) {
    this.#name = name;
  }

  toString(): string {
    return this.#name;
  }

  /** @internal Within another value it would not be expanded, and `{}` would be stored. */
  toJSON(): never {
    throw new InvalidArgumentError(`${this.#name} must be the whole value of a MutateInSpec`);
  }
}

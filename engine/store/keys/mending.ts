/** What a reader that has met damage may ask of the store's mender. */
import type { RecordHeader } from '../../../format/record.js';
import { CorruptionError } from '../../../format/storage-errors.js';
import type { RecordId } from '../../../wal/scrub/findings.js';

export interface Mending {
  /** Whether another copy is connected. */
  readonly hasDonors: boolean;
  /** Whether a reader should wait for a mend. With no other copy, only a head in the log has a chance. */
  mayMend(damage: CorruptionError): boolean;
  /** Says whose value is damaged. Call it before the error is reported, since a value file names no record. */
  attribute(damage: CorruptionError, record: RecordId): void;
  /** Resolves to whether the place is worth reading again. It never rejects. */
  mend(damage: CorruptionError): Promise<boolean>;
  /** Mends the record, and gives the value that it should have. It never rejects. */
  valueOf(record: RecordHeader): Promise<Buffer | undefined>;
}

export function isMendable(mending: Mending, error: unknown): error is CorruptionError {
  return error instanceof CorruptionError && mending.mayMend(error);
}

/** One reader's way past damage. It never tries the same place twice running, so it cannot go round in a circle. */
export class SecondTry {
  readonly #mending: Mending;
  #last: CorruptionError | undefined;

  constructor(mending: Mending) {
    this.#mending = mending;
  }

  isWorthIt(error: unknown): error is CorruptionError {
    if (!isMendable(this.#mending, error)) return false;
    return error.file !== this.#last?.file || error.offset !== this.#last.offset;
  }

  /** Resolves when the failed read should be made again. Otherwise it throws the error, or rejects with it. */
  after(error: unknown): Promise<void> {
    if (!this.isWorthIt(error)) throw error;
    this.#last = error;
    return this.#mending.mend(error).then((isMended) => {
      if (!isMended) throw error;
    });
  }
}

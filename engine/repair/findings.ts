/** What an examination has to say about a store's files and documents. */

/** `damage` cannot come from a crash. A `note` is something that can, and that `open` mends. */
export interface FileFinding {
  type: 'damage' | 'note';
  file: string;
  offset: number;
  reason: string;
}

/**
 * A `lost` document's last revision is known and cannot be read. A `doubtful` one is intact, but a
 * record that is gone may have replaced or deleted it.
 */
export interface DocumentFinding {
  type: 'lost' | 'doubtful';
  /** `scope.collection` */
  collection: string;
  key: string;
}

export type Finding = FileFinding | DocumentFinding;
export type FindingListener = (finding: Finding) => void | Promise<void>;

export interface Totals {
  /** The number of `damage` findings. */
  damage: number;
  /** Those whose last known revision is intact, the doubtful among them. */
  documents: number;
  doubtful: number;
  lost: number;
  /** False if records are gone whose keys nothing names, so documents may be missing unlisted. */
  isComplete: boolean;
}

interface Run {
  finding: FileFinding;
  firstReason: string;
  end: number;
  records: number;
}

/** Holds findings about files until somebody can wait for the listener. */
export class FileFindings {
  /** Of all time, taken or not. */
  damageCount: number = 0;
  #pending: FileFinding[] = [];
  #run: Run | undefined;

  damage(file: string, offset: number, reason: string): void {
    this.damageCount++;
    this.#pending.push({ type: 'damage', file, offset, reason });
  }

  note(file: string, offset: number, reason: string): void {
    this.#pending.push({ type: 'note', file, offset, reason });
  }

  /** Records that lie end to end make one finding, so that a wiped region does not make millions. */
  damagedRecord(file: string, offset: number, length: number, reason: string): void {
    const run = this.#run;
    if (run?.finding.file === file && run.end === offset) {
      run.end += length;
      run.finding.reason = `${run.firstReason}, in the first of ${++run.records} damaged records`;
      return;
    }
    this.damage(file, offset, reason);
    const finding = this.#pending.at(-1)!;
    this.#run = { finding, firstReason: reason, end: offset + length, records: 1 };
  }

  take(): FileFinding[] {
    this.#run = undefined;
    return this.#pending.splice(0);
  }
}

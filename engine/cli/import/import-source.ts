import type { ExportEntry } from '../export-line.js';

export interface Progress {
  /** From 0 to 1, if the end is known. */
  readonly share: number | undefined;
  /** Words to show after the count of documents. */
  readonly detail: string;
}

/** What an import reads: a file, standard input or another kind of store. */
export interface ImportSource {
  readonly name: string;
  /** Each has been checked, so the store will take it. */
  readonly entries: AsyncIterator<ExportEntry, void>;
  progress(): Progress;
  /** Makes a read that is waiting fail. */
  cancel(): void;
}

/** Follows the lines of an export, or of several joined together, and checks that each is whole. */
import { isDeepStrictEqual } from 'node:util';
import type { Settings } from '../../../format/manifest.js';
import type { IndexInfo } from '../../index.js';
import { formatCollectionPath, type CollectionPath } from '../collection-path.js';
import { BadInputError } from '../errors.js';
import type { FrameLine } from '../export-frame.js';
import type { ExportEntry } from '../export-line.js';
import { formatCount, formatNumber } from '../output.js';

export interface CollectionLimit extends CollectionPath {
  readonly maxExpiry: number;
}

/** What an export says apart from its documents. */
export class ExportOutline {
  /** Those of the first export in the input. Version 1 has none. */
  settings: Partial<Settings> | undefined;
  /** Whether a later export in the input has another `durabilityLevel` or `maxExpiry`. */
  hasRivalSettings: boolean = false;
  readonly emptyScopes: Set<string> = new Set();
  /** The `maxExpiry` of each declared collection, by its path. */
  readonly limits: Map<string, CollectionLimit> = new Map();
  readonly indexes: (IndexInfo & { collection: CollectionPath })[] = [];
  readonly #allowsPartial: boolean;
  #isEmpty: boolean = true;
  /** The documents since a first line whose last line is still to come. */
  #openCount: number | undefined;

  constructor(allowsPartial: boolean) {
    this.#allowsPartial = allowsPartial;
  }

  addEntry({ collection, document, maxExpiry, indexes = [] }: ExportEntry): void {
    for (const index of indexes) this.indexes.push({ ...index, collection });
    this.#isEmpty = false;
    if (document !== undefined && this.#openCount !== undefined) this.#openCount++;
    if (maxExpiry === undefined) return;
    this.limits.set(formatCollectionPath(collection), { ...collection, maxExpiry });
  }

  addFrameLine(frame: FrameLine): void {
    this.#isEmpty = false;
    if (frame.type === 'scope') this.emptyScopes.add(frame.name);
    else if (frame.type === 'start') this.#start(frame.settings);
    else this.#end(frame.documents);
  }

  finish(): void {
    if (this.#isEmpty) {
      throw new BadInputError('this is empty, so the export that should have written it failed');
    }
    this.#checkEnded();
  }

  #start(settings: Partial<Settings>): void {
    this.#checkEnded();
    this.#openCount = 0;
    const first = (this.settings ??= settings);
    this.hasRivalSettings ||= !isDeepStrictEqual(
      [first.durabilityLevel, first.maxExpiry],
      [settings.durabilityLevel, settings.maxExpiry],
    );
  }

  #end(documents: number): void {
    const found = this.#openCount;
    this.#openCount = undefined;
    if (found === undefined) this.#refusePartial('the start of the export is missing');
    else if (found !== documents) {
      this.#refusePartial(
        `the export was written with ${formatCount(documents, 'document')}, but has ${formatNumber(found)}`,
      );
    }
  }

  #checkEnded(): void {
    if (this.#openCount === undefined) return;
    this.#refusePartial(
      `the export is cut short: its last line is missing after ${formatCount(this.#openCount, 'document')}`,
    );
  }

  #refusePartial(reason: string): void {
    if (this.#allowsPartial) return;
    throw new BadInputError(`${reason}; export again, or import what is there with --partial`);
  }
}

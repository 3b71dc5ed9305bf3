/** The collections of a damaged store: the last catalog that can be read, and what it leaves open. */
import { type Catalog, decodeCatalog } from '../../format/manifest.js';
import { NO_VBUCKET } from '../../format/record.js';
import { initialCatalog, LiveCatalog } from '../store/index.js';
import type { FileFindings } from './findings.js';
import type { SortedLog } from './sorted-log.js';
import type { Survey } from './survey.js';

/** Holds the collections whose names are lost. */
const LOST_SCOPE: string = 'lost-found';

export interface CollectionPlace {
  scope: string;
  name: string;
}

export class KnownCollections {
  /** A change of the catalog is gone, so a document older than this commit may have been dropped. */
  readonly doubtBeforeCommit: number;
  readonly #catalog: LiveCatalog;

  constructor({ manifest }: Survey, log: SortedLog, findings: FileFindings) {
    this.#catalog = new LiveCatalog(manifest?.catalog ?? initialCatalog());
    let knownCommit = manifest?.durableCommit ?? 0;
    let missingCommit = log.lastMissingCommit;
    for (const seen of log.walk(NO_VBUCKET, findings)) {
      if (seen.header === undefined) {
        missingCommit = Math.max(missingCommit, seen.commit!);
        continue;
      }
      const { commit } = seen.header;
      const catalog = seen.value && decodeCatalog(seen.value);
      if (seen.value !== undefined && catalog === undefined) {
        findings.damage(seen.file, seen.offset, 'the list of collections cannot be read');
      }
      if (catalog === undefined) missingCommit = Math.max(missingCommit, commit);
      else if (seen.isConfirmed && commit > knownCommit) {
        this.#catalog.replace(catalog);
        knownCommit = commit;
      }
    }
    this.doubtBeforeCommit = missingCommit > knownCommit ? missingCommit + 1 : 0;
  }

  get catalog(): Catalog {
    return this.#catalog.current;
  }

  get ids(): number[] {
    return this.#catalog.all().map(({ id }) => id);
  }

  /** Ids are never reused, so one that the catalog has passed and does not list was dropped. */
  isDropped(id: number): boolean {
    return id < this.catalog.nextId && !this.isNamed(id);
  }

  isNamed(id: number): boolean {
    return this.#catalog.byId(id) !== undefined;
  }

  placeOf(id: number): CollectionPlace {
    const known = this.#catalog.byId(id);
    if (known !== undefined) return known;
    // The store may itself be the result of a salvage.
    const taken = this.catalog.scopes.find(({ name }) => name === LOST_SCOPE)?.collections ?? [];
    let name = `collection-${id}`;
    while (taken.some((each) => each.name === name)) name += '-again';
    return { scope: LOST_SCOPE, name };
  }
}

/** The collections of a damaged store: the catalog with the changes that can be read, and what they leave open. */
import { type Catalog, type CatalogChange, decodeCatalogChange } from '../../format/manifest.js';
import { NO_VBUCKET } from '../../format/record.js';
import { followsFrom, initialCatalog, LiveCatalog } from '../store/index.js';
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
  /** Every collection with a lower id has been heard of. A later one may have been made by a lost change. */
  #knownIdsEnd: number;
  /** Those that are seen to be dropped. */
  readonly #droppedIds: Set<number> = new Set();

  constructor({ manifest }: Survey, log: SortedLog, findings: FileFindings) {
    this.#catalog = new LiveCatalog(manifest?.catalog ?? initialCatalog());
    let knownCommit = manifest?.durableCommit ?? 0;
    this.#knownIdsEnd = this.catalog.nextId;
    let isUnbroken = true;
    let missingCommit = log.lastMissingCommit;
    for (const seen of log.walk(NO_VBUCKET, findings)) {
      if (seen.header === undefined) {
        missingCommit = Math.max(missingCommit, seen.commit!);
        continue;
      }
      const { commit } = seen.header;
      const change = seen.value && decodeCatalogChange(seen.value);
      if (seen.value !== undefined && change === undefined) {
        findings.damage(seen.file, seen.offset, 'the list of collections cannot be read');
      }
      if (change === undefined) missingCommit = Math.max(missingCommit, commit);
      if (change === undefined || !seen.isConfirmed || commit <= knownCommit) continue;
      const follows = followsFrom(change, this.catalog);
      if (!follows && missingCommit <= knownCommit) {
        findings.damage(seen.file, seen.offset, 'the list of collections cannot be read');
        missingCommit = commit;
      }
      isUnbroken = change.base === 0 || (isUnbroken && follows);
      this.#apply(change);
      if (!isUnbroken) continue;
      knownCommit = commit;
      this.#knownIdsEnd = change.nextId;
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
    return (id < this.#knownIdsEnd || this.#droppedIds.has(id)) && !this.isNamed(id);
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

  /** Whatever has a name that the change gives to another was dropped, if by a change that is lost. */
  #apply(change: CatalogChange): void {
    for (const scope of change.scopes) {
      const namesake = this.catalog.scopes.find(({ name }) => name === scope.name);
      if (namesake === undefined) continue;
      const isReplaced = namesake.id !== scope.id;
      if (isReplaced) change.droppedScopes.push(namesake.id);
      for (const { id, name } of namesake.collections) {
        if (isReplaced || scope.collections.some((each) => each.name === name && each.id !== id))
          change.droppedCollections.push(id);
      }
    }
    for (const id of change.droppedCollections) this.#droppedIds.add(id);
    this.#catalog.apply(change);
  }
}

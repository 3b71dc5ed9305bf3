import { CollectionName } from '../store/index.js';
import { invalid } from './arguments.js';
import type { BucketContext } from './bucket-context.js';
import { Collection } from './collection.js';
import { DocumentAccess } from './document-access.js';
import type { AnyContent } from './results.js';

/** A named group of collections. Getting a handle does not check that it exists; using one does. */
export class Scope {
  readonly name: string;
  readonly #context: BucketContext;

  /** @internal */
  constructor(context: BucketContext, name: string) {
    if (typeof name !== 'string') throw invalid('a scope name', 'a string', name);
    this.name = name;
    this.#context = context;
  }

  collection<Content = AnyContent>(name: string): Collection<Content> {
    if (typeof name !== 'string') throw invalid('a collection name', 'a string', name);
    return new Collection(new DocumentAccess(this.#context, new CollectionName(this.name, name)));
  }
}

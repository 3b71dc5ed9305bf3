import { invalid } from './arguments.js';
import type { Route } from './route.js';
import { type Collection, collectionAt } from './collection.js';
import type { CollectionOptions } from './collection-options.js';
import type { AnyContent } from './results.js';

/** A named group of collections. Getting a handle does not check that it exists; using one does. */
export class Scope {
  readonly name: string;
  readonly #route: Route;

  /** @internal */
  constructor(route: Route, name: string) {
    if (typeof name !== 'string') throw invalid('a scope name', 'a string', name);
    this.name = name;
    this.#route = route;
  }

  collection<Content = AnyContent, Input = Content>(
    name: string,
    options?: CollectionOptions<Content, Input>,
  ): Collection<Content, Input> {
    if (typeof name !== 'string') throw invalid('a collection name', 'a string', name);
    return collectionAt(this.#route, [this.name, name], options);
  }
}

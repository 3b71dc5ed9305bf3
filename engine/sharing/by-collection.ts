import { COLLECTIONS_MAX } from '../../format/limits.js';

/** A map by a collection's scope and name, which joins no strings. */
export class ByCollection<Value> {
  readonly #scopes: Map<string, Map<string, Value>> = new Map();
  #size: number = 0;

  get(scope: string, name: string): Value | undefined {
    return this.#scopes.get(scope)?.get(name);
  }

  /** Calls may name collections that do not exist, so it forgets all once it has more than a store can. */
  set(scope: string, name: string, value: Value): Value {
    if (this.#size++ > COLLECTIONS_MAX) {
      this.#scopes.clear();
      this.#size = 0;
    }
    this.#scopes.set(scope, (this.#scopes.get(scope) ?? new Map()).set(name, value));
    return value;
  }
}

import * as assert from 'uvu/assert';

export default function (test, { bucket, docs, differs, refuses }) {
  const manager = bucket.collections();
  const collectionsOf = async (scope) =>
    (await manager.getAllScopes())
      .find(({ name }) => name === scope)
      ?.collections.map(({ name, maxExpiry }) => [name, maxExpiry]);

  test('one key is a different document in each collection', async (scope) => {
    await manager.createScope(scope);
    const names = ['a', 'b%-_'];
    for (const name of names) await manager.createCollection(name, scope);
    const handles = [docs, ...names.map((name) => bucket.scope(scope).collection(name))];
    for (const [index, handle] of handles.entries()) await handle.insert(scope, index);
    for (const [index, handle] of handles.entries()) {
      assert.is((await handle.get(scope)).content, index);
    }
    await manager.dropCollection('b%-_', scope);
    assert.equal(await collectionsOf(scope), [['a', 0]]);
    await manager.dropScope(scope);
    assert.is(await collectionsOf(scope), undefined);
  });

  test('the manager refuses what exists, what is missing and what is misnamed', async (scope) => {
    await refuses(manager.createCollection('a', scope), 'ScopeNotFound');
    await refuses(manager.dropScope(scope), 'ScopeNotFound');
    await manager.createScope(scope);
    await refuses(manager.createScope(scope), 'ScopeExists');
    await refuses(manager.dropCollection('a', scope), 'CollectionNotFound');
    await refuses(manager.updateCollection('a', scope, { maxExpiry: 1 }), 'CollectionNotFound');
    await manager.createCollection('a', scope);
    await refuses(manager.createCollection('a', scope), 'CollectionExists');
    await refuses(manager.createCollection('_a', scope), 'InvalidArgument');
    await refuses(manager.createCollection('b', scope, { maxExpiry: -2 }), 'InvalidArgument');
    await refuses(manager.createScope('a b&name=c'), 'InvalidArgument');
    await refuses(manager.dropScope('_default'), 'UnsupportedOperation');
  });

  test("a collection's maxExpiry caps its documents' lives, until it opts out", async (name) => {
    await manager.createCollection(name, '_default', { maxExpiry: 100 });
    const capped = bucket.collection(name);
    const lifeOfNew = async () => {
      await capped.upsert('a', 1);
      return (await capped.get('a', { withExpiry: true })).expiryTime;
    };
    assert.ok(Math.abs((await lifeOfNew()) - Date.now() / 1000 - 100) < 30);
    await manager.updateCollection(name, '_default', { maxExpiry: -1 });
    assert.equal((await collectionsOf('_default')).at(-1), [name, -1]);
    assert.is(await lifeOfNew(), 0);
  });

  test('a handle follows its name through a drop, to a collection that starts empty', async (name) => {
    const handle = bucket.collection(name);
    await manager.createCollection(name, '_default');
    await handle.insert('a', 1);
    await manager.dropCollection(name, '_default');
    await refuses(
      handle.get('a', { timeout: 100 }),
      differs('A collection that does not exist', {
        embedded: 'CollectionNotFound',
        served: 'UnambiguousTimeout',
      }),
    );
    await manager.createCollection(name, '_default');
    await refuses(handle.get('a'), 'DocumentNotFound');
  });
}

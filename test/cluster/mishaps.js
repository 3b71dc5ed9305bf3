// What the soak can do to a cluster. `strike(scene)` does it, and gives the way to end it. The scene
// has a `victim`, an `other` machine, and `dice` of the mishap's own.
//
//   halts      The victim's process runs no more, and others must take its shards.
//   evicts     The victim goes on running, and others must take its shards.
//   isAlone    It cannot overlap with other mishaps.
//   hurtsDisk  Calls may fail with the disk's error.
import * as assert from 'uvu/assert';
import { cutPower, setDiskFault } from '../support/faulty-disk.js';
import { ETCD } from '../support/proxied-network.js';

async function cutPowerOf(machines, { dice, counts }) {
  const stopped = await Promise.all(machines.map((machine) => machine.stop('SIGKILL')));
  const keptOf = (count) => (dice.below(2) === 0 ? 0 : dice.below(count + 1));
  for (const { dir } of machines) counts.lostChanges += cutPower(dir, keptOf);
  return () => stopped.forEach(({ release }) => release());
}

/** `isCut` is given a route, and the victim's and the other's addresses. */
function partition(text, isCut, traits) {
  const strike = ({ network, victim, other, dice }) => {
    const heal = network.cut((route) => isCut(route, victim.peerPort, other.peerPort));
    return () => heal({ resets: dice.below(2) === 0 });
  };
  return { text, strike, ...traits };
}

function diskFault(fault, text, { isOfShard = false } = {}) {
  const strike = async ({ victim: { node }, cluster, dice }) => {
    if (node === undefined) return () => {};
    const { shards = [] } = isOfShard ? await cluster.status().catch(() => ({})) : {};
    const own = shards.filter(({ active }) => active === node.id).map(({ shard }) => shard);
    setDiskFault(node, fault, isOfShard ? (dice.pick(own) ?? 0) : undefined);
    return () => setDiskFault(node, 'none');
  };
  return { text, strike, evicts: true, hurtsDisk: true };
}

const joins = ({ from, to }, a, b) => (from === a && to === b) || (from === b && to === a);
const isOfPeers = ({ from, to }) => from !== ETCD && to !== ETCD;
const touches = ({ from, to }, node) => from === node || to === node;
const EVICTS = { evicts: true };

export const MISHAPS = {
  kill: {
    text: 'VICTIM is killed',
    halts: true,
    strike: async ({ victim }) => (await victim.stop('SIGKILL')).release,
  },
  pause: {
    text: 'VICTIM is paused',
    halts: true,
    strike({ victim: { node } }) {
      node?.child.kill('SIGSTOP');
      return () => node?.child.kill('SIGCONT');
    },
  },
  stop: {
    text: 'VICTIM is stopped in order',
    strike: async ({ victim }) => (await victim.stop('SIGTERM')).release,
  },
  replace: {
    text: 'a new node joins, and VICTIM leaves for good',
    isAlone: true,
    async strike({ victim, machines, addMachine, cluster }) {
      const added = await addMachine();
      await cluster.settled();
      assert.is((await victim.stop('SIGTERM')).code, 0);
      machines[machines.indexOf(victim)] = added;
      return () => {};
    },
  },
  'etcd-down': {
    text: 'etcd is killed',
    async strike({ cluster: { etcd }, outages }) {
      if (outages.etcd++ === 0) await etcd.stop();
      return () => --outages.etcd === 0 && etcd.start();
    },
  },

  'power-cut': {
    text: 'VICTIM loses power',
    halts: true,
    strike: (scene) => cutPowerOf([scene.victim], scene),
  },
  blackout: {
    text: 'every node loses power',
    async strike(scene) {
      const allowMajority = scene.overlaps ? undefined : await scene.traffic.persistOnly();
      const restore = await cutPowerOf(scene.machines, scene);
      allowMajority?.();
      return restore;
    },
  },

  isolate: partition('VICTIM is cut off from etcd and the other nodes', touches, EVICTS),
  'no-etcd': partition(
    'VICTIM is cut off from etcd alone',
    (route, victim) => joins(route, victim, ETCD),
    EVICTS,
  ),
  'deaf-to-etcd': partition(
    'VICTIM reaches etcd, and gets no answers',
    ({ from, to }, victim) => from === ETCD && to === victim,
    EVICTS,
  ),
  'no-peers': partition(
    'VICTIM is cut off from the other nodes alone',
    (route, victim) => isOfPeers(route) && touches(route, victim),
  ),
  'no-link': partition('VICTIM and OTHER are cut off from each other', joins),
  mute: partition(
    'nothing that VICTIM sends reaches another node',
    (route, victim) => isOfPeers(route) && route.from === victim,
  ),
  deaf: partition(
    'nothing that another node sends reaches VICTIM',
    (route, victim) => isOfPeers(route) && route.to === victim,
  ),
  'no-calls': partition(
    'VICTIM cannot call other nodes, and they can call it',
    (route, victim) => isOfPeers(route) && route.caller === victim,
  ),

  'write-errors': diskFault('write-errors', 'every write of VICTIM fails'),
  'sync-errors': diskFault('sync-errors', 'every sync of VICTIM fails'),
  'disk-full': diskFault('no-space', 'the disk of VICTIM has no space'),
  'disk-nearly-full': diskFault('nearly-full', 'the disk of VICTIM is nearly full'),
  'disk-hangs': diskFault('hangs', 'every sync of VICTIM hangs'),
  'shard-errors': diskFault('sync-errors', "one shard's syncs fail on VICTIM", { isOfShard: true }),
  'shard-hangs': diskFault('hangs', "one shard's syncs hang on VICTIM", { isOfShard: true }),
};

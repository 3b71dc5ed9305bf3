/** The nodes and the bucket, in the shapes that Couchbase's REST API gives them. */
import { createRequire } from 'node:module';
import type { Service } from '../service.js';
import { BUCKET_CAPABILITIES, CLIENTS_HOST, hostAndPort, replicasIn } from '../topology.js';

const { version } = createRequire(import.meta.url)('settledb/package.json') as { version: string };

/** By DurabilityLevel. */
const LEVEL_NAMES: readonly string[] = [
  'none',
  'majority',
  'majorityAndPersistActive',
  'persistToMajority',
];

export function describeNodes({ backend }: Service, ownHost: string): object[] {
  const { map } = backend;
  const isWell = ['ok', 'degraded'].includes(backend.health());
  return map.nodes.map(({ host, port, adminPort }, place) => {
    const hostname = hostAndPort(host === CLIENTS_HOST ? ownHost : host, adminPort);
    return {
      hostname,
      configuredHostname: hostname,
      thisNode: place === map.self,
      services: ['kv'],
      ports: { direct: port },
      status: isWell || place !== map.self ? 'healthy' : 'unhealthy',
      clusterMembership: 'active',
      version: `${version}-settledb`,
    };
  });
}

export async function describeBucket(service: Service, ownHost: string): Promise<object> {
  const { bucketName, enableFlush } = service.settings;
  const facts = await service.backend.facts();
  const path = `/pools/default/buckets/${encodeURIComponent(bucketName)}`;
  return {
    name: bucketName,
    uuid: facts.id,
    bucketType: 'membase',
    evictionPolicy: 'valueOnly',
    conflictResolutionType: 'seqno',
    quota: { rawRAM: facts.cacheBytes },
    replicaNumber: replicasIn(service.backend.map),
    numVBuckets: facts.vbuckets,
    maxTTL: facts.maxExpiry,
    durabilityMinLevel: LEVEL_NAMES[facts.durabilityLevel],
    bucketCapabilities: BUCKET_CAPABILITIES,
    controllers: enableFlush ? { flush: `${path}/controller/doFlush` } : {},
    basicStats: { itemCount: facts.documents, diskUsed: facts.diskBytes },
    nodes: describeNodes(service, ownHost),
  };
}

/** A browser with one cookie. It gives the status and the JSON of each answer. */
export function visitorOf(port) {
  let cookie = '';
  return async (method, path, body) => {
    const headers = {
      cookie,
      connection: 'close',
      ...(body && { 'content-type': 'application/json' }),
    };
    const response = await fetch(`http://127.0.0.1:${port}${path}`, {
      method,
      headers,
      body: JSON.stringify(body),
    });
    cookie = response.headers.get('set-cookie')?.split(';')[0] ?? cookie;
    return [response.status, await response.json()];
  };
}

// npm's oidc-provider on loopback. It prints its address, reads a redirect URI, and prints "ready".
// Its own sign-in page takes any name: `ana` is ana@example.com in the group ml-team.

import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";

const [modules, client_id, client_secret] = process.argv.slice(2);
const { default: Provider } = await import(`${modules}/oidc-provider/lib/index.js`);

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
console.log(issuer);
const [redirectUri] = await once(createInterface({ input: process.stdin }), "line");

const provider = new Provider(issuer, {
  clients: [{ client_id, client_secret, redirect_uris: [redirectUri] }],
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], profile: ["name", "groups"] },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({
      sub,
      name: sub,
      email: `${sub}@example.com`,
      email_verified: sub !== "unverified",
      groups: sub === "outsider" ? [] : ["ml-team"],
    }),
  }),
});
server.on("request", provider.callback());
console.log("ready");

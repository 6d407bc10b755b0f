// node provider.js PORT: an OpenID provider on loopback. Any client may register, and "user@org" signs in.
import Provider from "oidc-provider";

const port = Number(process.argv[2]);
const provider = new Provider(`http://127.0.0.1:${port}`, {
  scopes: ["openid", "offline_access", "ask"],
  extraTokenClaims: (_, token) => ({ org: token.accountId.split("@")[1], roles: ["rep"], org_number: 7 }),
  features: {
    registration: { enabled: true },
    resourceIndicators: {
      enabled: true,
      useGrantedResource: () => true,
      getResourceServerInfo: () => ({ scope: "ask", audience: "ask-your-data", accessTokenFormat: "jwt" }),
    },
  },
});
provider.listen(port, "127.0.0.1");

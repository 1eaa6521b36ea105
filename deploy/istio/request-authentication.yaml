# Takes the account and the token from a verified JWT, for envoy-filters.yaml.
# Fill in your gateway's label, your issuer and your claims before you apply it.
# A request with no JWT is limited by address, and one with a bad JWT gets 401.
apiVersion: security.istio.io/v1
kind: RequestAuthentication
metadata: {name: ratelimitd-accounts, namespace: istio-system}
spec:
  selector:
    matchLabels: {istio: ingressgateway}
  jwtRules:
    - issuer: https://auth.example.com
      jwksUri: https://auth.example.com/.well-known/jwks.json
      forwardOriginalToken: true
      outputClaimToHeaders:
        - {header: x-account-id, claim: sub}
        - {header: x-token-id, claim: jti}

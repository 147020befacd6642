import java.io.*;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;

/** Adds a PEM bundle to the trust store of the JDK that runs it. keytool takes only one certificate a call. */
class TrustSystemCertificates {
    public static void main(String[] bundle) throws Exception {
        var file = new File(System.getProperty("java.home"), "lib/security/cacerts");
        var password = "changeit".toCharArray();
        var store = KeyStore.getInstance(file, password);
        for (var certificate : CertificateFactory.getInstance("X.509").generateCertificates(new FileInputStream(bundle[0]))) {
            store.setCertificateEntry("system-" + store.size(), certificate);
        }
        file.delete(); // it is a hard link into the package cache
        try (var output = new FileOutputStream(file)) {
            store.store(output, password);
        }
    }
}

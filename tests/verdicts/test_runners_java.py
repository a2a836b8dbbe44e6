"""Maven and Gradle, for real: a module whose tests fail does not stop the next one."""

from tests.grading.test_runners import proved
from tests.support.runners import RUNNERS, use_runners

SOURCE = "public class Calc {{ public static int n = {}; }}".format
TEST = "public class {}Test {{ @org.junit.Test public void it() {{ assert {}; }} }}".format
FILES = {
    "a/src/main/java/Calc.java": SOURCE(0),
    "a/src/test/java/OldTest.java": TEST("Old", "false"),
}
FIX = {"a/src/main/java/Calc.java": SOURCE(1)}
HIDDEN = {f"{m}/src/test/java/{n}Test.java": TEST(n, "Calc.n == 1") for m, n in ("aP", "bQ")}


def pom(name, body):
    return f"""<project><modelVersion>4.0.0</modelVersion>
        <artifactId>{name}</artifactId>{body}</project>"""


def artifact(tag, group, name, version):
    parts = f"<groupId>{group}</groupId><artifactId>{name}</artifactId>"
    return f"<{tag}>{parts}<version>{version}</version></{tag}>"


QUICK_JVM = "JAVA_TOOL_OPTIONS='-XX:TieredStopAtLevel=1 -XX:+UseSerialGC'"  # it runs only briefly


def test_maven(bench):
    use_runners(bench)
    repository = RUNNERS / "share" / "maven-repo"
    plugins = ""
    for name in ("maven-resources-plugin", "maven-compiler-plugin", "maven-surefire-plugin"):
        folders = (repository / "org/apache/maven/plugins" / name).iterdir()
        version = max((each.name for each in folders), key=lambda v: [*map(int, v.split("."))])
        plugins += artifact("plugin", "org.apache.maven.plugins", name, version)
    root = f"""<groupId>g</groupId><version>1</version><packaging>pom</packaging>
        <modules><module>a</module><module>b</module></modules>
        <properties><maven.compiler.release>11</maven.compiler.release>
        <surefire.skipAfterFailureCount>1</surefire.skipAfterFailureCount></properties>
        <dependencies>{artifact("dependency", "junit", "junit", "4.x")}</dependencies>
        <build><plugins>{plugins}</plugins></build>"""
    parent = artifact("parent", "g", "root", 1)
    needs = f"<dependencies>{artifact('dependency', 'g', 'a', 1)}</dependencies>"
    poms = {"a/pom.xml": pom("a", parent), "b/pom.xml": pom("b", parent + needs)}
    bench.commit("Start", FILES | poms | {"pom.xml": pom("root", root)})
    # The reports stay only if the old test still fails the command.
    command = f"{QUICK_JVM} mvn -o -q -Dmaven.repo.local={repository} test"
    command += "; [ $? = 1 ] || rm -r ?/target"
    bench.add_challenge("1", FIX, HIDDEN, command)
    bench.validate()

    assert proved() == [(["PTest::it", "QTest::it"], [])]


def test_gradle(bench):
    use_runners(bench)
    build = f"""
        subprojects {{
            apply plugin: "java"
            dependencies {{
                def jars = fileTree("{RUNNERS}/share/java")
                testImplementation jars.include("junit4.jar", "hamcrest.jar")
            }}
            test {{ failFast = true }}
        }}
        project(":b") {{ dependencies {{ implementation project(":a") }} }}
    """
    files = {"build.gradle": build, "settings.gradle": "include 'a', 'b'", "b/README": ""}
    bench.commit("Start", FILES | files)
    bench.add_challenge("1", FIX, HIDDEN, f"{QUICK_JVM} gradle --offline --no-daemon test")
    bench.validate()

    assert proved() == [(["PTest::it", "QTest::it"], [])]
